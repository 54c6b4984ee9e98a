#include "client/adapters/mpi/datatype.h"

#include <algorithm>
#include <array>
#include <climits>
#include <vector>

#include "client/adapters/mpi/errors.h"

namespace qr::mpi {
namespace {

int combiner_of(MPI_Datatype type) {
  int combiner = MPI_UNDEFINED;
#if MPI_VERSION >= 4
  MPI_Count unused = 0;
  PMPI_Type_get_envelope_c(type, &unused, &unused, &unused, &unused, &combiner);
#else
  int unused = 0;
  PMPI_Type_get_envelope(type, &unused, &unused, &unused, &combiner);
#endif
  return combiner;
}

bool is_predefined(int combiner) {
  return combiner == MPI_COMBINER_NAMED || combiner == MPI_COMBINER_F90_REAL ||
         combiner == MPI_COMBINER_F90_COMPLEX || combiner == MPI_COMBINER_F90_INTEGER;
}

// The one type that a duplicate or a contiguous type was made of.
MPI_Datatype element_of(MPI_Datatype type) {
  MPI_Datatype element = MPI_DATATYPE_NULL;
  int count = 0;
  MPI_Aint unused = 0;
#if MPI_VERSION >= 4
  MPI_Count large_count = 0;
  PMPI_Type_get_contents_c(type, 1, 0, 1, 1, &count, &unused, &large_count, &element);
#else
  PMPI_Type_get_contents(type, 1, 0, 1, &count, &unused, &element);
#endif
  return element;
}

// Whether the type lists its values in the order of their addresses. Having no gaps does not show
// that, since a type may also permute them.
bool is_in_order(MPI_Datatype type) {
  const int combiner = combiner_of(type);
  if (combiner != MPI_COMBINER_DUP && combiner != MPI_COMBINER_CONTIGUOUS)
    return is_predefined(combiner);
  MPI_Datatype element = element_of(type);
  const bool result = is_in_order(element);
  if (!is_predefined(combiner_of(element))) PMPI_Type_free(&element);
  return result;
}

Datatype measure(MPI_Datatype type, Family family) {
  Datatype known{.size = -1, .family = family};
  MPI_Count lower_bound = 0;
  if (PMPI_Type_size_x(type, &known.size) != MPI_SUCCESS) return known;
  PMPI_Type_get_extent_x(type, &lower_bound, &known.extent);
  known.is_plain = known.extent == known.size && is_in_order(type);
  return known;
}

// The usual ones come first, since each call searches this.
std::vector<Predefined> list_predefined() {
  std::vector<Predefined> all;
  const auto add = [&](Family family, std::initializer_list<MPI_Datatype> types) {
    for (MPI_Datatype type : types) {
      if (type != MPI_DATATYPE_NULL) all.push_back({type, measure(type, family)});
    }
  };
  add(Family::kFloat, {MPI_DOUBLE, MPI_FLOAT, MPI_DOUBLE_PRECISION, MPI_REAL});
  add(Family::kSigned, {MPI_INT, MPI_LONG, MPI_LONG_LONG});
  add(Family::kFortranInteger, {MPI_INTEGER});
  add(Family::kByte, {MPI_BYTE});
  add(Family::kNone, {MPI_CHAR, MPI_CHARACTER, MPI_PACKED});
  add(Family::kComplex, {MPI_DOUBLE_COMPLEX, MPI_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_C_FLOAT_COMPLEX,
                         MPI_CXX_DOUBLE_COMPLEX, MPI_CXX_FLOAT_COMPLEX});
  add(Family::kLogical, {MPI_LOGICAL, MPI_C_BOOL, MPI_CXX_BOOL});
  add(Family::kSigned,
      {MPI_INT32_T, MPI_INT64_T, MPI_INT8_T, MPI_INT16_T, MPI_SIGNED_CHAR, MPI_SHORT});
  add(Family::kUnsigned,
      {MPI_UNSIGNED, MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UINT32_T, MPI_UINT64_T,
       MPI_UINT8_T, MPI_UINT16_T, MPI_UNSIGNED_CHAR, MPI_UNSIGNED_SHORT});
  add(Family::kPair, {MPI_DOUBLE_INT, MPI_2INT, MPI_FLOAT_INT, MPI_LONG_INT, MPI_SHORT_INT,
                      MPI_LONG_DOUBLE_INT, MPI_2DOUBLE_PRECISION, MPI_2REAL, MPI_2INTEGER});
  add(Family::kFloat, {MPI_LONG_DOUBLE});
  add(Family::kComplex, {MPI_C_LONG_DOUBLE_COMPLEX, MPI_CXX_LONG_DOUBLE_COMPLEX});
  // MPI gives these the operations of Fortran's integers.
  add(Family::kFortranInteger, {MPI_AINT, MPI_OFFSET, MPI_COUNT});
  // Fortran's types of a given size are optional, and an MPI has all of these or none.
#ifdef MPI_REAL8
  add(Family::kFloat, {MPI_REAL4, MPI_REAL8});
  add(Family::kFortranInteger, {MPI_INTEGER1, MPI_INTEGER2, MPI_INTEGER4, MPI_INTEGER8});
  add(Family::kComplex, {MPI_COMPLEX8, MPI_COMPLEX16});
#endif
#ifdef MPIX_C_FLOAT16
  add(Family::kFloat, {MPIX_C_FLOAT16});
#endif
  return all;
}

#if MPI_VERSION < 4
// Before MPI 4 a count is an int, so more packed bytes than that need a type of their own.
class IntCounted {
 public:
  explicit IntCounted(TypedCopier::Values values)
      : count_(static_cast<int>(values.count)), type_(values.type) {
    if (values.count <= INT_MAX) return;
    constexpr int kRunBytes = 1 << 30;
    const int rest = static_cast<int>(values.count % kRunBytes);
    const std::array lengths{static_cast<int>(values.count / kRunBytes), rest};
    const std::array<MPI_Aint, 2> offsets{0, static_cast<MPI_Aint>(values.count - rest)};
    std::array<MPI_Datatype, 2> types{MPI_DATATYPE_NULL, MPI_PACKED};
    PMPI_Type_contiguous(kRunBytes, MPI_PACKED, types.data());
    PMPI_Type_create_struct(2, lengths.data(), offsets.data(), types.data(), &type_);
    PMPI_Type_commit(&type_);
    PMPI_Type_free(types.data());
    count_ = 1;
    is_own_ = true;
  }
  IntCounted(const IntCounted&) = delete;
  IntCounted& operator=(const IntCounted&) = delete;
  ~IntCounted() {
    if (is_own_) PMPI_Type_free(&type_);
  }

  int count() const { return count_; }
  MPI_Datatype type() const { return type_; }

 private:
  int count_;
  MPI_Datatype type_;
  bool is_own_ = false;
};
#endif

}  // namespace

std::span<const Predefined> predefined_types() {
  // Never destroyed: a program may make calls from its static destructors.
  static const std::span<const Predefined> all = *new std::vector(list_predefined());
  return all;
}

std::optional<Datatype> describe(MPI_Datatype type) {
  const std::span<const Predefined> all = predefined_types();
  if (const auto known = std::ranges::find(all, type, &Predefined::handle); known != all.end())
    return known->layout;
  if (type == MPI_DATATYPE_NULL || type == MPI_Datatype{}) return std::nullopt;
  Datatype derived = measure(type, Family::kNone);
  derived.is_derived = true;
  return derived.size >= 0 ? std::optional(derived) : std::nullopt;
}

bool TypedCopier::accepts(MPI_Datatype type) const {
  return PMPI_Send(this, 1, type, MPI_PROC_NULL, 0, comm_) == MPI_SUCCESS;
}

void TypedCopier::operator()(Values to, Values from) const {
#if MPI_VERSION >= 4
  check_mpi(PMPI_Sendrecv_c(from.data, from.count, from.type, rank_, 0, to.data, to.count, to.type,
                            rank_, 0, comm_, MPI_STATUS_IGNORE));
#else
  const IntCounted source(from);
  const IntCounted target(to);
  check_mpi(PMPI_Sendrecv(from.data, source.count(), source.type(), rank_, 0, to.data,
                          target.count(), target.type(), rank_, 0, comm_, MPI_STATUS_IGNORE));
#endif
}

}  // namespace qr::mpi
