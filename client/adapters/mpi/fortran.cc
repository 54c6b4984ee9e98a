// The Fortran entry points that would bypass the drop-in's C functions, because MPI's own call the
// PMPI ones. In Open MPI that is all of them. In MPICH it is only those of mpi_f08 that take no
// buffer.
#include <mpi.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "client/adapters/mpi/collectives.h"
#include "client/adapters/mpi/sizes.h"

#ifdef OPEN_MPI
// Fortran's MPI_IN_PLACE and MPI_BOTTOM are the addresses of these. Weak, for an Open MPI that was
// built without Fortran.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] extern MPI_Fint mpi_fortran_in_place_;
[[gnu::weak, gnu::visibility("default")]] extern MPI_Fint mpi_fortran_bottom_;
}
#endif

namespace qr::mpi {
namespace {

// Fortran passes everything by address. A handle is an INTEGER, or in mpi_f08 a type that holds
// one.
MPI_Fint& integer_at(void* address) { return *static_cast<MPI_Fint*>(address); }

// MPICH's handles are ints in both languages.
template <class T>
T to_c(void* address) {
  if constexpr (std::is_integral_v<T>)
    return *static_cast<T*>(address);
  else
    return static_cast<T>(address);
}

#ifdef OPEN_MPI
template <>
void* to_c(void* address) {
  if (address == &mpi_fortran_in_place_) return MPI_IN_PLACE;
  return address == &mpi_fortran_bottom_ ? MPI_BOTTOM : address;
}
template <>
const void* to_c(void* address) {
  return to_c<void*>(address);
}
template <>
MPI_Comm to_c(void* address) {
  return PMPI_Comm_f2c(integer_at(address));
}
template <>
MPI_Datatype to_c(void* address) {
  return PMPI_Type_f2c(integer_at(address));
}
template <>
MPI_Info to_c(void* address) {
  return PMPI_Info_f2c(integer_at(address));
}
template <>
MPI_Op to_c(void* address) {
  return PMPI_Op_f2c(integer_at(address));
}
#endif

void set_error(void* error, int code) {
  // It is optional in mpi_f08.
  if (error != nullptr) integer_at(error) = code;
}

// Calls a C function with Fortran's arguments, and then with those of `more` as they are.
template <auto kFunction, size_t kCount, class... More>
int call(const std::array<void*, kCount>& addresses, More... more) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return kFunction(to_c<Parameter<kFunction, kIndex>>(addresses[kIndex])..., more...);
  }(std::make_index_sequence<kCount>());
}

template <auto kFunction, size_t kCount>
int start(const std::array<void*, kCount>& addresses, void* request) {
  MPI_Request started = MPI_REQUEST_NULL;
  const int code = call<kFunction>(addresses, &started);
  if (code == MPI_SUCCESS) integer_at(request) = MPI_Request_c2f(started);
  return code;
}

int free_comm(void* handle, int (*free)(MPI_Comm*)) {
  MPI_Comm comm = to_c<MPI_Comm>(handle);
  const int code = free(&comm);
  if (code == MPI_SUCCESS) integer_at(handle) = MPI_Comm_c2f(comm);
  return code;
}

#ifdef OPEN_MPI
std::vector<MPI_Datatype> types_at(void* address, int count) {
  std::vector<MPI_Datatype> types(count);
  std::transform(to_c<MPI_Fint*>(address), to_c<MPI_Fint*>(address) + count, types.begin(),
                 PMPI_Type_f2c);
  return types;
}

int all_to_all_w(const std::array<void*, 9>& addresses) {
  const auto [send, send_counts, send_offsets, send_types, receive, counts, offsets, types,
              handle] = addresses;
  MPI_Comm comm = to_c<MPI_Comm>(handle);
  const int peers = sizes::peers(comm);
  const bool in_place = to_c<void*>(send) == MPI_IN_PLACE;
  return MPI_Alltoallw(to_c<void*>(send), to_c<int*>(send_counts), to_c<int*>(send_offsets),
                       types_at(send_types, in_place ? 0 : peers).data(), to_c<void*>(receive),
                       to_c<int*>(counts), to_c<int*>(offsets), types_at(types, peers).data(),
                       comm);
}
#endif

}  // namespace
}  // namespace qr::mpi

using namespace qr::mpi;  // NOLINT(google-build-using-namespace)

// mpif.h and `use mpi` call name_, and `use mpi_f08` calls name_f08_.
#ifdef OPEN_MPI
#define QR_DEFINE(name, parameters, result)                       \
  void mpi_##name##_f08_ parameters { set_error(error, result); } \
  [[gnu::alias("mpi_" #name "_f08_")]] void mpi_##name##_ parameters;
#else
#define QR_DEFINE(name, parameters, result) \
  void mpi_##name##_f08_ parameters { set_error(error, result); }
#endif

#define QR_ADDRESS(f, i) void* argument##i  // NOLINT(bugprone-macro-parentheses)
#define QR_FORMS(Name, name, count, ...)                                          \
  QR_DEFINE(name, (QR_LIST_##count(QR_ADDRESS, ), void* error),                   \
            call<MPI_##Name>(std::array{QR_ARGUMENTS(count)}))                    \
  QR_DEFINE(i##name, (QR_LIST_##count(QR_ADDRESS, ), void* request, void* error), \
            start<MPI_I##name>(std::array{QR_ARGUMENTS(count)}, request))

extern "C" {
#pragma GCC visibility push(default)

QR_DEFINE(init, (void* error), MPI_Init(nullptr, nullptr))
QR_DEFINE(init_thread, (const MPI_Fint* required, MPI_Fint* provided, void* error),
          MPI_Init_thread(nullptr, nullptr, *required, provided))
QR_DEFINE(finalize, (void* error), MPI_Finalize())
QR_DEFINE(comm_free, (void* comm, void* error), free_comm(comm, MPI_Comm_free))
QR_DEFINE(comm_disconnect, (void* comm, void* error), free_comm(comm, MPI_Comm_disconnect))
QR_DEFINE(alloc_mem, (QR_LIST_3(QR_ADDRESS, ), void* error),
          call<MPI_Alloc_mem>(std::array{QR_ARGUMENTS(3)}))
QR_BARRIER_ROW(QR_FORMS)
#ifdef OPEN_MPI
// NOLINTNEXTLINE(readability-identifier-naming): as Fortran names it
[[gnu::alias("mpi_alloc_mem_f08_")]] void mpi_alloc_mem_cptr_(QR_LIST_3(QR_ADDRESS, ), void* error);
QR_DEFINE(free_mem, (void* memory, void* error), MPI_Free_mem(memory))
QR_COLLECTIVES(QR_FORMS)
QR_DEFINE(alltoallw, (QR_LIST_9(QR_ADDRESS, ), void* error), all_to_all_w({QR_ARGUMENTS(9)}))
#endif

#pragma GCC visibility pop
}
