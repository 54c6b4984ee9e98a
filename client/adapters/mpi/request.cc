#include "client/adapters/mpi/request.h"

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

namespace qr::mpi {
namespace {

// Larger than any memory, yet small enough not to overflow when multiplied by the number of ranks.
constexpr MPI_Count kMaxShareBytes = MPI_Count{1} << 40;

enum class Family : uint8_t { kFloat, kComplex, kSigned, kUnsigned };

struct Number {
  MPI_Datatype type;
  qr_dtype dtype;
  size_t value_bytes;
  Family family;
};

std::optional<qr_dtype> dtype_of(Family family, int bytes) {
  if (family == Family::kFloat || family == Family::kComplex) {
    if (bytes == 2) return QR_F16;
    if (bytes == 4) return QR_F32;
    if (bytes == 8) return QR_F64;
    return std::nullopt;
  }
  if (bytes == 1) return family == Family::kSigned ? QR_I8 : QR_U8;
  if (bytes == 4) return QR_I32;
  if (bytes == 8) return QR_I64;
  return std::nullopt;
}

std::vector<Number> list_numbers() {
  std::vector<Number> numbers;
  const auto add = [&](Family family, std::initializer_list<MPI_Datatype> types) {
    for (MPI_Datatype type : types) {
      int bytes = 0;
      if (type != MPI_DATATYPE_NULL) PMPI_Type_size(type, &bytes);
      if (family == Family::kComplex) bytes /= 2;
      const auto dtype = dtype_of(family, bytes);
      if (dtype) numbers.push_back({type, *dtype, static_cast<size_t>(bytes), family});
    }
  };
  add(Family::kFloat, {MPI_FLOAT, MPI_DOUBLE, MPI_REAL, MPI_DOUBLE_PRECISION});
  add(Family::kSigned, {MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_INT32_T, MPI_INT64_T, MPI_INT8_T,
                        MPI_SIGNED_CHAR, MPI_INTEGER});
  add(Family::kUnsigned, {MPI_UNSIGNED, MPI_UNSIGNED_LONG, MPI_UNSIGNED_LONG_LONG, MPI_UINT32_T,
                          MPI_UINT64_T, MPI_UINT8_T, MPI_UNSIGNED_CHAR});
  add(Family::kComplex, {MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX, MPI_CXX_FLOAT_COMPLEX,
                         MPI_CXX_DOUBLE_COMPLEX, MPI_COMPLEX, MPI_DOUBLE_COMPLEX});
  // Fortran's types of a given size are optional, and an MPI has all of these or none.
#ifdef MPI_REAL8
  add(Family::kFloat, {MPI_REAL4, MPI_REAL8});
  add(Family::kSigned, {MPI_INTEGER1, MPI_INTEGER4, MPI_INTEGER8});
  add(Family::kComplex, {MPI_COMPLEX8, MPI_COMPLEX16});
#endif
#ifdef MPIX_C_FLOAT16
  add(Family::kFloat, {MPIX_C_FLOAT16});
#endif
  return numbers;
}

const Number* find_number(MPI_Datatype type) {
  // Never destroyed: a program may make calls from its static destructors.
  static const auto& numbers = *new std::vector(list_numbers());
  const auto found = std::ranges::find(numbers, type, &Number::type);
  return found != numbers.end() ? &*found : nullptr;
}

std::optional<qr_op> op_of(MPI_Op op, const Number& number) {
  if (op == MPI_SUM) return QR_SUM;
  if (number.family == Family::kComplex) return std::nullopt;
  if (op == MPI_PROD) return QR_PROD;
  // Wide unsigned types run as signed. That gives the same bits for wrapping sums and products, but
  // not for min and max.
  if (number.family == Family::kUnsigned && number.dtype != QR_U8) return std::nullopt;
  if (op == MPI_MIN) return QR_MIN;
  if (op == MPI_MAX) return QR_MAX;
  return std::nullopt;
}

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

// Returns the size in bytes. Ranks may describe the same bytes by different types, so only the size
// may decide `way`; an unsuitable type is an `objection`.
size_t read_bytes(MPI_Count count, MPI_Datatype type, Request& request) {
  MPI_Count size = -1;
  if (type != MPI_DATATYPE_NULL) PMPI_Type_size_x(type, &size);
  if (count < 0 || size < 0 || (size != 0 && count > kMaxShareBytes / size)) {
    request.way = Way::kArguments;
    return 0;
  }
  MPI_Count lower_bound = 0;
  MPI_Count extent = 0;
  PMPI_Type_get_extent_x(type, &lower_bound, &extent);
  if (extent != size || !is_in_order(type)) request.objection = Way::kDatatype;
  return count * size;
}

}  // namespace

const std::byte* Request::in() const {
  if (send != MPI_IN_PLACE) return static_cast<const std::byte*>(send);
  return out() + (collective == QR_ALL_GATHER ? rank * share_bytes() : 0);
}

void Request::place(int own_rank, int ranks) {
  rank = own_rank;
  world = ranks;
  if (root < 0 || root >= world || receive == MPI_IN_PLACE) way = Way::kArguments;
  if (way != Way::kTaken || objection != Way::kTaken || count == 0) return;
  if (send == nullptr || receive == nullptr) {
    way = Way::kArguments;
  } else if (send != MPI_IN_PLACE && in() < out() + out_bytes() && out() < in() + in_bytes()) {
    // The buffers overlap. Some MPIs tolerate that, so the peers are in this call too.
    objection = Way::kArguments;
  }
}

qr_call Request::call() const {
  qr_call call{};
  call.struct_size = sizeof call;
  call.collective = collective;
  call.dtype = dtype;
  call.op = op;
  call.in = in();
  call.out = out();
  call.count = count;
  call.root = root;
  return call;
}

Request reduction(qr_collective collective, const void* send, void* receive, MPI_Count count,
                  MPI_Datatype type, MPI_Op op) {
  Request request{collective, send, receive};
  const Number* const number = find_number(type);
  const std::optional<qr_op> known = number != nullptr ? op_of(op, *number) : std::nullopt;
  if (!known) {
    request.way = number == nullptr ? Way::kDatatype : Way::kOperation;
    return request;
  }
  if (count < 0 || count > kMaxShareBytes) request.way = Way::kArguments;
  const bool is_complex = number->family == Family::kComplex;
  request.count = static_cast<size_t>(count) * (is_complex ? 2 : 1);
  request.value_bytes = number->value_bytes;
  request.dtype = number->dtype;
  request.op = *known;
  request.mpi_type = type;
  if (is_complex) request.mpi_type = number->dtype == QR_F32 ? MPI_FLOAT : MPI_DOUBLE;
  request.mpi_op = op;
  return request;
}

Request all_gather(const void* send, MPI_Count send_count, MPI_Datatype send_type, void* receive,
                   MPI_Count count, MPI_Datatype type) {
  Request request{QR_ALL_GATHER, send, receive};
  request.count = read_bytes(count, type, request);
  if (send != MPI_IN_PLACE && read_bytes(send_count, send_type, request) != request.count) {
    request.objection = Way::kArguments;
  }
  return request;
}

Request broadcast(void* buffer, MPI_Count count, MPI_Datatype type, int root) {
  Request request{QR_BROADCAST, MPI_IN_PLACE, buffer, root};
  request.count = read_bytes(count, type, request);
  return request;
}

void check_mpi(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  PMPI_Error_string(code, text.data(), &length);
  throw qreduce::Error(QR_ABORTED, text.data());
}

}  // namespace qr::mpi
