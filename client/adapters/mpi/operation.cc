#include "client/adapters/mpi/operation.h"

#include <algorithm>
#include <array>
#include <bit>
#include <vector>

namespace qr::mpi {
namespace {

template <class... Families>
constexpr uint32_t set_of(Families... families) {
  return ((1U << static_cast<int>(families)) | ...);
}

struct Row {
  MPI_Op op;
  uint32_t families;  // for which MPI defines it
  std::optional<qr_op> own{};
};

auto list_operations() {
  using enum Family;
  constexpr uint32_t kIntegers = set_of(kSigned, kUnsigned, kFortranInteger);
  constexpr uint32_t kOrdered = kIntegers | set_of(kFloat);
  constexpr uint32_t kTruths = set_of(kSigned, kUnsigned, kLogical);
  constexpr uint32_t kBits = kIntegers | set_of(kByte);
  return std::to_array<Row>({{MPI_SUM, kOrdered | set_of(kComplex), QR_SUM},
                             {MPI_MAX, kOrdered, QR_MAX},
                             {MPI_MIN, kOrdered, QR_MIN},
                             {MPI_PROD, kOrdered | set_of(kComplex), QR_PROD},
                             {MPI_LAND, kTruths},
                             {MPI_LOR, kTruths},
                             {MPI_LXOR, kTruths},
                             {MPI_BAND, kBits},
                             {MPI_BOR, kBits},
                             {MPI_BXOR, kBits},
                             {MPI_MINLOC, set_of(kPair)},
                             {MPI_MAXLOC, set_of(kPair)}});
}

// The type as which qreduce's own loops compute this, if they can.
std::optional<qr_dtype> own_dtype(const Datatype& type, qr_op op) {
  if (type.family == Family::kComplex) {
    if (op != QR_SUM || type.size > 16) return std::nullopt;
    return type.size == 8 ? QR_F32 : QR_F64;
  }
  if (type.family == Family::kFloat) {
    if (type.size == 2) return QR_F16;
    if (type.size == 4) return QR_F32;
    return type.size == 8 ? std::optional(QR_F64) : std::nullopt;
  }
  const bool is_unsigned = type.family == Family::kUnsigned;
  if (type.size == 1) return is_unsigned ? QR_U8 : QR_I8;
  // Wide unsigned types run as signed. That gives the same bits for wrapping sums and products, but
  // not for min and max.
  if (is_unsigned && (op == QR_MIN || op == QR_MAX)) return std::nullopt;
  if (type.size == 4) return QR_I32;
  return type.size == 8 ? std::optional(QR_I64) : std::nullopt;
}

// MPI defines the operation for the type, so there is no error to report.
void reduce_locally(const void* in, void* in_out, size_t items, void* operation) {
  const auto& own = *static_cast<const Operation*>(operation);
  PMPI_Reduce_local(in, in_out, static_cast<int>(items), own.mpi_type, own.mpi_op);
}

void fill(Operation& operation, const Row& row, uint16_t id, const Predefined& type) {
  const Datatype& known = type.layout;
  operation.mpi_type = type.handle;
  operation.mpi_op = row.op;
  if ((row.families & set_of(known.family)) == 0) {
    operation.way = Way::kOperation;
  } else if (!std::has_single_bit(static_cast<uint64_t>(known.extent))) {
    // A combiner's items must divide a tile. A type that this MPI lacks has the extent 0.
    operation.way = Way::kDatatype;
  } else if (const auto dtype = row.own ? own_dtype(known, *row.own) : std::nullopt;
             dtype && row.own) {
    const bool is_complex = known.family == Family::kComplex;
    operation.call.dtype = *dtype;
    operation.call.op = *row.own;
    operation.item_values = is_complex ? 2 : 1;
    operation.value_bytes = known.size / operation.item_values;
    if (is_complex) operation.mpi_type = dtype == QR_F32 ? MPI_FLOAT : MPI_DOUBLE;
  } else {
    operation.item_values = known.extent;
    operation.has_gaps = known.extent != known.size;
    operation.combiner = {sizeof(qr_combiner), static_cast<uint16_t>(known.extent), id,
                          reduce_locally, &operation};
    operation.call.combiner = &operation.combiner;
  }
}

// Only a short call is taken: qreduce would cut a long one into pieces, and many programs'
// functions expect all items at once. It also swaps the operands.
bool takes_user_operation(MPI_Op op, const Datatype& type, std::optional<MPI_Count> count) {
  constexpr MPI_Count kMostBytes = 128;
  if (op == MPI_OP_NULL || op == MPI_REPLACE || op == MPI_NO_OP) return false;
  int commutes = 0;
  return count && *count <= kMostBytes && *count * type.extent <= kMostBytes &&
         PMPI_Op_commutative(op, &commutes) == MPI_SUCCESS && commutes != 0;
}

struct Table {
  Table() : by_type(predefined_types().size()) {
    for (size_t type = 0; type < by_type.size(); ++type) {
      for (size_t op = 0; op < rows.size(); ++op)
        fill(by_type[type][op], rows[op], op + 1, predefined_types()[type]);
    }
  }

  const decltype(list_operations()) rows = list_operations();
  std::vector<std::array<Operation, std::tuple_size_v<decltype(list_operations())>>> by_type;
  const Operation of_user{Way::kOperation};
  const Operation on_derived_type{Way::kDatatype};
};

}  // namespace

const Operation Operation::kCopy;

const Operation& Operation::of(MPI_Op op, MPI_Datatype type, std::optional<MPI_Count> count) {
  // Never destroyed: a program may make calls from its static destructors.
  static const Table& table = *new Table;
  const auto row = std::ranges::find(table.rows, op, &Row::op);
  const std::span<const Predefined> types = predefined_types();
  const auto known = std::ranges::find(types, type, &Predefined::handle);
  if (row != table.rows.end()) {
    return known == types.end() ? table.on_derived_type
                                : table.by_type[known - types.begin()][row - table.rows.begin()];
  }
  if (known == types.end() || !takes_user_operation(op, known->layout, count)) return table.of_user;
  thread_local Operation own;
  fill(own = {}, {op, ~0U}, table.rows.size() + 1, *known);
  return own;
}

}  // namespace qr::mpi
