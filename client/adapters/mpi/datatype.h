// What the drop-in needs to know of an MPI datatype, and copies of data by its type.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace qr::mpi {

// Larger than any memory, yet small enough not to overflow when multiplied by the number of ranks.
inline constexpr MPI_Count kMaxShareBytes = MPI_Count{1} << 40;

// MPI's groups of predefined types, which decide the operations that a type has.
enum class Family : uint8_t {
  kNone,
  kFloat,
  kComplex,
  kSigned,
  kUnsigned,
  kFortranInteger,
  kLogical,
  kByte,
  kPair,  // a value and its index
};

struct Datatype {
  MPI_Count size = 0;
  MPI_Count extent = 0;
  Family family = Family::kNone;
  bool is_plain = true;  // its values are contiguous bytes, in the order in which MPI sends them
  bool is_derived = false;
};

struct Predefined {
  MPI_Datatype handle;
  Datatype layout;
};

std::span<const Predefined> predefined_types();
// Empty if the handle is not a type.
std::optional<Datatype> describe(MPI_Datatype type);

// Has MPI copy between two layouts of the same values, as a message from this rank to itself.
class TypedCopier {
 public:
  struct Values {
    void* data;
    MPI_Count count;
    MPI_Datatype type;  // MPI_PACKED stands for the values' bytes without gaps
  };

  // `comm` must be private to the drop-in.
  TypedCopier(MPI_Comm comm, int rank) : comm_(comm), rank_(rank) {}

  // False for a type that is not committed.
  bool accepts(MPI_Datatype type) const;
  void operator()(Values to, Values from) const;

 private:
  MPI_Comm comm_;
  int rank_;
};

}  // namespace qr::mpi
