// MPI's collectives as one table, from which interface.cc makes the C functions and fortran.cc the
// Fortran ones.
#pragma once

#include <cstddef>
#include <tuple>

// ROW(C name, lower-case name, number of arguments, runner in serve.h, size in sizes.h). Each row
// also stands for its non-blocking and large-count forms.
#define QR_COLLECTIVES(ROW)                                                                \
  ROW(Allgather, allgather, 7, serve_all_gather, from_each<peers>)                         \
  ROW(Allgatherv, allgatherv, 8, serve_all_gather_v, all_gather_v<peers>)                  \
  ROW(Allreduce, allreduce, 6, serve_reduction, reduced)                                   \
  ROW(Alltoall, alltoall, 7, serve_all_to_all, from_each<peers>)                           \
  ROW(Alltoallv, alltoallv, 9, serve_all_to_all_v, all_to_all_v<peers>)                    \
  ROW(Bcast, bcast, 5, serve_broadcast, broadcast)                                         \
  ROW(Exscan, exscan, 6, pass, reduced)                                                    \
  ROW(Gather, gather, 8, serve_gather, gather)                                             \
  ROW(Gatherv, gatherv, 9, serve_gather_v, gather_v)                                       \
  ROW(Neighbor_allgather, neighbor_allgather, 7, pass, from_each<neighbors>)               \
  ROW(Neighbor_allgatherv, neighbor_allgatherv, 8, pass, all_gather_v<neighbors>)          \
  ROW(Neighbor_alltoall, neighbor_alltoall, 7, pass, from_each<neighbors>)                 \
  ROW(Neighbor_alltoallv, neighbor_alltoallv, 9, pass, all_to_all_v<neighbors>)            \
  ROW(Reduce, reduce, 7, serve_reduce, reduce)                                             \
  ROW(Reduce_scatter, reduce_scatter, 6, serve_reduce_scatter_v, reduce_scatter_v)         \
  ROW(Reduce_scatter_block, reduce_scatter_block, 6, serve_reduce_scatter, reduce_scatter) \
  ROW(Scan, scan, 6, pass, reduced)                                                        \
  ROW(Scatter, scatter, 8, serve_scatter, scatter)                                         \
  ROW(Scatterv, scatterv, 9, serve_scatter_v, scatter_v)

// These take arrays of datatypes, which Fortran passes in another form.
#define QR_COLLECTIVES_WITH_TYPE_ARRAYS(ROW)              \
  ROW(Alltoallw, alltoallw, 9, pass, all_to_all_w<peers>) \
  ROW(Neighbor_alltoallw, neighbor_alltoallw, 9, pass, all_to_all_w<neighbors>)

// It has no large-count form.
#define QR_BARRIER_ROW(ROW) ROW(Barrier, barrier, 1, serve_barrier, nothing)

// QR_LIST_3(ITEM, f) is ITEM(f, 0), ITEM(f, 1), ITEM(f, 2).
#define QR_LIST_1(ITEM, f) ITEM(f, 0)
#define QR_LIST_2(ITEM, f) QR_LIST_1(ITEM, f), ITEM(f, 1)
#define QR_LIST_3(ITEM, f) QR_LIST_2(ITEM, f), ITEM(f, 2)
#define QR_LIST_4(ITEM, f) QR_LIST_3(ITEM, f), ITEM(f, 3)
#define QR_LIST_5(ITEM, f) QR_LIST_4(ITEM, f), ITEM(f, 4)
#define QR_LIST_6(ITEM, f) QR_LIST_5(ITEM, f), ITEM(f, 5)
#define QR_LIST_7(ITEM, f) QR_LIST_6(ITEM, f), ITEM(f, 6)
#define QR_LIST_8(ITEM, f) QR_LIST_7(ITEM, f), ITEM(f, 7)
#define QR_LIST_9(ITEM, f) QR_LIST_8(ITEM, f), ITEM(f, 8)
#define QR_ARGUMENT(f, i) argument##i
#define QR_ARGUMENTS(count) QR_LIST_##count(QR_ARGUMENT, )

namespace qr::mpi {

template <class... Types>
std::tuple<Types...> parameters_of(int (*)(Types...));

template <auto kFunction, size_t kIndex>
using Parameter = std::tuple_element_t<kIndex, decltype(parameters_of(kFunction))>;

}  // namespace qr::mpi
