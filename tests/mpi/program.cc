// An ordinary MPI program, which knows nothing of qreduce. It runs the checks that its arguments
// name, and exits with 1 if one fails.
#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <complex>
#include <cstdlib>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <thread>
#include <utility>

#include "checks.h"
#include "values.h"

namespace {

// Small whole numbers, so that no order of summation changes a result.
template <class T>
std::vector<T> input_of(int rank, size_t count) {
  std::minstd_rand random(rank + count + 1);
  std::vector<T> values(count);
  // Open MPI 4's vector code saturates sums of bytes.
  const int least = std::is_same_v<T, uint8_t> ? 0 : -2;
  for (T& value : values) {
    const int number = least + static_cast<int>(random() % (3 - least));
    value = static_cast<T>(number);
  }
  return values;
}

template <class T, class Combine = std::plus<T>>
std::vector<T> combined(int world, size_t count, Combine combine = {}) {
  std::vector<T> result = input_of<T>(0, count);
  for (int rank = 1; rank < world; ++rank) {
    const std::vector<T> next = input_of<T>(rank, count);
    std::transform(result.begin(), result.end(), next.begin(), result.begin(), combine);
  }
  return result;
}

struct Where {
  bool in_on_gpu = false;
  bool out_on_gpu = false;
};

void four_collectives(MPI_Comm comm, int count, bool in_place, Where where) {
  const int rank = rank_in(comm);
  const int world = size_of(comm);
  const size_t whole = static_cast<size_t>(count) * world;
  const std::string of = " of " + std::to_string(count) + (in_place ? ", in place" : "");
  const auto send = [&](Values<float>& values) { return in_place ? MPI_IN_PLACE : values.data(); };

  Values in(input_of<float>(rank, count), where.in_on_gpu);
  Values out(in_place ? in.read() : std::vector<float>(count), where.out_on_gpu);
  MPI_Allreduce(send(in), out.data(), count, MPI_FLOAT, MPI_SUM, comm);
  expect(out.read() == combined<float>(world, count), "all-reduce" + of);

  Values shares(input_of<float>(rank, whole), where.in_on_gpu);
  out = Values(in_place ? shares.read() : std::vector<float>(count), where.out_on_gpu);
  MPI_Reduce_scatter_block(send(shares), out.data(), count, MPI_FLOAT, MPI_SUM, comm);
  const std::vector<float> sums = combined<float>(world, whole);
  expect(std::equal(sums.begin() + rank * count, sums.begin() + (rank + 1) * count,
                    out.read().begin()),
         "reduce-scatter" + of);

  std::vector<float> all;
  for (int peer = 0; peer < world; ++peer) {
    for (const float value : input_of<float>(peer, count)) all.push_back(value);
  }
  std::vector<float> own_only(whole);
  if (in_place) std::copy_n(all.begin() + rank * count, count, own_only.begin() + rank * count);
  out = Values(own_only, where.out_on_gpu);
  MPI_Allgather(send(in), count, MPI_FLOAT, out.data(), count, MPI_FLOAT, comm);
  expect(out.read() == all, "all-gather" + of);

  const int root = count % world;
  MPI_Bcast(in.data(), count, MPI_FLOAT, root, comm);
  expect(in.read() == input_of<float>(root, count), "broadcast" + of);
}

void sizes(Where where = {}) {
  for (const int count : {0, 1, 33, 4099, 40'001, 700'003}) {
    for (const bool in_place : {false, true})
      four_collectives(MPI_COMM_WORLD, count, in_place, where);
  }
}

// One sum of just under 16 KiB, and two of that size.
void lossy_sums() {
  for (const int count : {4095, 4096, 4096}) {
    std::vector<float> values = input_of<float>(rank_in(), count);
    MPI_Allreduce(MPI_IN_PLACE, values.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    const std::vector<float> sums = combined<float>(size_of(), count);
    const auto is_near = [](float a, float b) { return std::abs(a - b) < 0.1F; };
    expect(std::ranges::equal(values, sums, is_near), "a quantized sum");
    expect((values == sums) == (count == 4095), "only the short sum is exact");
  }
}

void gpu_memory() {
  sizes({true, true});
  sizes({rank_in() == 0, rank_in() == 0});
  sizes({true, false});
}

// MPI_Finalize follows the second reset.
void device_reset() {
#ifdef WITH_CUDA
  for (int round = 0; round < 2; ++round) {
    four_collectives(MPI_COMM_WORLD, 40'001, false, {true, true});
    expect(cudaDeviceReset() == cudaSuccess, "the reset");
  }
#endif
}

template <class T, class Combine>
void one_operation(MPI_Datatype type, MPI_Op op, Combine combine) {
  std::vector<T> values = input_of<T>(rank_in(), 3001);
  MPI_Allreduce(MPI_IN_PLACE, values.data(), 3001, type, op, MPI_COMM_WORLD);
  expect(values == combined<T>(size_of(), 3001, combine), std::string("type ") + typeid(T).name());
}

template <class T>
void operations(MPI_Datatype type) {
  one_operation<T>(type, MPI_SUM, std::plus<T>());
  one_operation<T>(type, MPI_PROD, std::multiplies<T>());
  one_operation<T>(type, MPI_MIN, [](T a, T b) { return std::min(a, b); });
  one_operation<T>(type, MPI_MAX, [](T a, T b) { return std::max(a, b); });
}

void types() {
  operations<float>(MPI_FLOAT);
  operations<double>(MPI_DOUBLE);
  operations<int>(MPI_INT);
  operations<long>(MPI_LONG);
  operations<unsigned>(MPI_UNSIGNED);
  operations<int8_t>(MPI_INT8_T);
  operations<uint8_t>(MPI_UINT8_T);
  operations<short>(MPI_SHORT);
  one_operation<std::complex<double>>(MPI_C_DOUBLE_COMPLEX, MPI_SUM, std::plus<>());
  one_operation<std::complex<double>>(MPI_C_DOUBLE_COMPLEX, MPI_PROD, std::multiplies<>());
  one_operation<int>(MPI_INT, MPI_BXOR, std::bit_xor<>());
}

// MPI does not promise this order.
void rank_order() {
  const auto values_of = [](int rank) {
    std::minstd_rand random(rank + 1);
    std::vector<float> values(100'000);
    for (float& value : values) value = std::normal_distribution<float>()(random);
    return values;
  };
  std::vector<float> sums = values_of(0);
  for (int rank = 1; rank < size_of(); ++rank) {
    std::ranges::transform(sums, values_of(rank), sums.begin(), std::plus<>());
  }
  std::vector<float> values = values_of(rank_in());
  MPI_Allreduce(MPI_IN_PLACE, values.data(), 100'000, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  expect(values == sums, "the order of summation");
}

// Only rank 1 describes its buffer by a type with gaps.
void mixed_types() {
  constexpr int kCount = 50'000;
  MPI_Datatype every_other = MPI_DATATYPE_NULL;
  MPI_Type_vector(kCount, 1, 2, MPI_INT, &every_other);
  MPI_Type_commit(&every_other);
  const bool has_gaps = rank_in() == 1;
  std::vector<int> values = input_of<int>(rank_in(), size_t{2} * kCount);
  MPI_Bcast(values.data(), has_gaps ? 1 : kCount, has_gaps ? every_other : MPI_INT, 0,
            MPI_COMM_WORLD);
  const std::vector<int> sent = input_of<int>(0, size_t{2} * kCount);
  std::vector<int> all(static_cast<size_t>(kCount) * size_of());
  MPI_Allgather(values.data(), has_gaps ? 1 : kCount, has_gaps ? every_other : MPI_INT, all.data(),
                kCount, MPI_INT, MPI_COMM_WORLD);
  for (size_t i = 0; i < all.size(); ++i) expect(all[i] == sent[i % kCount], "a type with gaps");
  MPI_Type_free(&every_other);
  four_collectives(MPI_COMM_WORLD, kCount, false, {});
}

// Rank 1 names the same bytes by a contiguous type. Then by one without gaps that swaps each pair.
void contiguous_types() {
  constexpr int kPairs = 3000;
  const int backwards[] = {1, 0};
  MPI_Datatype pairs[2] = {};
  MPI_Type_contiguous(2, MPI_INT, &pairs[0]);
  MPI_Type_create_indexed_block(2, 1, backwards, MPI_INT, &pairs[1]);
  for (const int swaps : {0, 1}) {
    MPI_Datatype whole = MPI_DATATYPE_NULL;
    MPI_Datatype copy = MPI_DATATYPE_NULL;
    MPI_Type_contiguous(kPairs, pairs[swaps], &whole);
    MPI_Type_commit(&whole);
    MPI_Type_dup(whole, &copy);
    const bool is_derived = rank_in() == 1;
    const std::vector<int> sent = input_of<int>(0, size_t{2} * kPairs);
    for (MPI_Datatype type : {whole, copy, copy}) {
      std::vector<int> values = input_of<int>(rank_in(), sent.size());
      MPI_Bcast(values.data(), is_derived ? 1 : 2 * kPairs, is_derived ? type : MPI_INT, 0,
                MPI_COMM_WORLD);
      for (size_t i = 0; i < sent.size(); ++i)
        expect(values[i] == sent[is_derived ? i ^ swaps : i], "a type without gaps");
    }
    for (MPI_Datatype* type : {&pairs[swaps], &whole, &copy}) MPI_Type_free(type);
  }
}

void user_operation() {
  MPI_User_function* const keep_first = [](void* in, void* in_out, int* count, MPI_Datatype*) {
    std::copy_n(static_cast<int*>(in), *count, static_cast<int*>(in_out));
  };
  MPI_Op op = MPI_OP_NULL;
  MPI_Op_create(keep_first, 0, &op);
  one_operation<int>(MPI_INT, op, [](int first, int) { return first; });
  MPI_Op_free(&op);
}

// The function adds the count that it sees, so a call that is cut into pieces would show.
void commuting_operation() {
  MPI_User_function* const add = [](void* in, void* in_out, int* count, MPI_Datatype*) {
    for (int i = 0; i < *count; ++i)
      static_cast<int*>(in_out)[i] += static_cast<int*>(in)[i] + *count;
  };
  MPI_Op op = MPI_OP_NULL;
  MPI_Op_create(add, 1, &op);
  for (const int count : {1, 32, 33}) {
    const std::vector<int> own(count, rank_in());
    const std::vector<int> wanted(count, size_of() * (size_of() - 1) / 2 + (size_of() - 1) * count);
    std::vector<int> everywhere(count);
    std::vector<int> at_root(count);
    MPI_Allreduce(own.data(), everywhere.data(), count, MPI_INT, op, MPI_COMM_WORLD);
    MPI_Reduce(own.data(), at_root.data(), count, MPI_INT, op, 1, MPI_COMM_WORLD);
    expect(count > 32 || (everywhere == wanted && (rank_in() != 1 || at_root == wanted)),
           "a user's operation");
  }
  MPI_Op_free(&op);
}

void inter_communicator() {
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm both = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank_in() % 2, 0, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank_in() % 2, 0, &both);
  const int one = 1;
  int others = 0;
  MPI_Allreduce(&one, &others, 1, MPI_INT, MPI_SUM, both);
  expect(others == size_of() - size_of(half), "an inter-communicator");
  MPI_Comm_free(&both);
  MPI_Comm_free(&half);
}

// More than could hold their descriptors at once.
void communicators() {
  for (int round = 0; round < 300; ++round) {
    MPI_Comm part = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, round % 2 == 0 ? 0 : rank_in() / 2, -rank_in(), &part);
    four_collectives(part, 3000, false, {});
    MPI_Comm_free(&part);
  }
}

// Rank 1 reaches the all-reduce only if rank 0's messages move while rank 0 waits in it.
void progress() {
  four_collectives(MPI_COMM_WORLD, 1000, false, {});
  std::vector<int> out(1 << 21, rank_in());
  std::vector<int> in(out.size());
  const int count = static_cast<int>(out.size());
  MPI_Request pending[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  if (rank_in() == 0) {
    MPI_Irecv(in.data(), count, MPI_INT, 1, 0, MPI_COMM_WORLD, &pending[0]);
    MPI_Isend(out.data(), count, MPI_INT, 1, 0, MPI_COMM_WORLD, &pending[1]);
  } else if (rank_in() == 1) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    MPI_Ssend(out.data(), count, MPI_INT, 0, 0, MPI_COMM_WORLD);
    MPI_Recv(in.data(), count, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }
  four_collectives(MPI_COMM_WORLD, 1000, false, {});
  MPI_Waitall(2, pending, std::vector<MPI_Status>(2).data());
  expect(rank_in() != 0 || in.back() == 1, "a pending message");
}

int handled = 0;
void note_error(MPI_Comm*, int*, ...) { ++handled; }

void mismatch() {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(note_error, &handler);
  MPI_Comm_set_errhandler(comm, handler);
  std::vector<float> values(2000);
  const int code = MPI_Allreduce(MPI_IN_PLACE, values.data(), rank_in() == 0 ? 1000 : 2000,
                                 MPI_FLOAT, MPI_SUM, comm);
  char text[MPI_MAX_ERROR_STRING] = {};
  int length = 0;
  MPI_Error_string(code, text, &length);
  expect(handled == 1 && std::string(text).find("2000") != std::string::npos, text);
  four_collectives(comm, 1000, false, {});
  MPI_Errhandler_free(&handler);
  MPI_Comm_free(&comm);
}

void threads() {
  std::vector<MPI_Comm> comms(3);
  for (MPI_Comm& comm : comms) MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  std::vector<std::jthread> running;
  running.reserve(comms.size());
  for (MPI_Comm& comm : comms) {
    running.emplace_back([&comm] {
      for (int round = 0; round < 30; ++round) four_collectives(comm, 1000 * round, false, {});
      MPI_Comm_free(&comm);
    });
  }
}

void large_counts() {
#if MPI_VERSION >= 4
  std::vector<int> values = input_of<int>(rank_in(), 3000);
  std::vector<int> all(values.size() * size_of());
  MPI_Allreduce_c(MPI_IN_PLACE, values.data(), 3000, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  MPI_Allgather_c(values.data(), 3000, MPI_INT, all.data(), 3000, MPI_INT, MPI_COMM_WORLD);
  MPI_Reduce_scatter_block_c(all.data(), values.data(), 3000, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
  if (rank_in() != 0) values.assign(3000, 0);
  MPI_Bcast_c(values.data(), 3000, MPI_INT, 0, MPI_COMM_WORLD);
  expect(values == combined<int>(size_of(), 3000), "the large-count forms");
#endif
}

std::function<void()> after_finalize = [] {};

void session() {
#ifdef MPI_SESSION_NULL
  MPI_Session own = MPI_SESSION_NULL;
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &own);
  MPI_Group_from_session_pset(own, "mpi://WORLD", &all);
  MPI_Comm_create_from_group(all, "session", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
  MPI_Group_free(&all);
  four_collectives(comm, 3000, false, {});
  after_finalize = [=]() mutable {
    four_collectives(comm, 3000, false, {});
    int bits = 1 << rank_in(comm);
    MPI_Allreduce(MPI_IN_PLACE, &bits, 1, MPI_INT, MPI_BOR, comm);
    expect(bits + 1 == 1 << size_of(comm), "a bitwise or");
    MPI_Comm_free(&comm);
    MPI_Session_finalize(&own);
  };
#endif
}

// The same calls as program.F90's with-c.
void with_fortran() {
  constexpr int kCount = 3000;
  const int world = size_of();
  const auto all_are = [](const std::vector<double>& values, int wanted) {
    return std::ranges::count(values, wanted) == kCount;
  };
  std::vector<double> own(kCount, rank_in() + 1);
  MPI_Allreduce(MPI_IN_PLACE, own.data(), kCount, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  expect(all_are(own, world * (world + 1) / 2), "all-reduce");
  std::vector<double> shares(own.size() * world, rank_in() + 1);
  MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, shares.data(), kCount, MPI_DOUBLE,
                MPI_COMM_WORLD);
  MPI_Reduce_scatter_block(shares.data(), own.data(), kCount, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  expect(all_are(own, (rank_in() + 1) * world), "all-gather and reduce-scatter");
  MPI_Bcast(own.data(), kCount, MPI_DOUBLE, 1, MPI_COMM_WORLD);
  expect(all_are(own, 2 * world), "broadcast");
  MPI_Barrier(MPI_COMM_WORLD);
}

// One call of each, for three ranks. What MPI ignores on a rank is null there.
void other_collectives() {
  MPI_Comm comm = MPI_COMM_WORLD;
  const std::vector<int> in(9, rank_in() + 1);
  std::vector<int> out(9);
  const auto gives = [&](const char* what, int index, int wanted) {
    expect(std::exchange(out.at(index), 0) == wanted, what);
  };
  const int counts[] = {1, 2, 3};
  const int offsets[] = {0, 1, 3};
  const int twos[] = {2, 2, 2};
  const int evens[] = {0, 2, 4};
  const int byte_offsets[] = {0, 8, 16};
  const MPI_Datatype types[] = {MPI_INT, MPI_INT, MPI_INT};
  const int own = counts[rank_in()];
  const bool is_root = rank_in() == 1;
  MPI_Datatype at_root = is_root ? MPI_INT : MPI_DATATYPE_NULL;

  MPI_Barrier(comm);
  MPI_Reduce(in.data(), out.data(), 5, MPI_INT, MPI_SUM, 1, comm);
  gives("reduce", 4, is_root ? 6 : 0);
  MPI_Gather(in.data(), 2, MPI_INT, out.data(), 2, at_root, 1, comm);
  gives("gather", 5, is_root ? 3 : 0);
  MPI_Gatherv(in.data(), own, MPI_INT, out.data(), is_root ? counts : nullptr,
              is_root ? offsets : nullptr, at_root, 1, comm);
  gives("gatherv", 5, is_root ? 3 : 0);
  MPI_Scatter(in.data(), 3, MPI_INT, out.data(), 3, MPI_INT, 0, comm);
  gives("scatter", 2, 1);
  MPI_Scatterv(in.data(), counts, offsets, MPI_INT, out.data(), own, MPI_INT, 0, comm);
  gives("scatterv", 0, 1);
  MPI_Allgatherv(in.data(), own, MPI_INT, out.data(), counts, offsets, MPI_INT, comm);
  gives("allgatherv", 5, 3);
  MPI_Alltoall(in.data(), 3, MPI_INT, out.data(), 3, MPI_INT, comm);
  gives("alltoall", 8, 3);
  MPI_Alltoallv(in.data(), twos, evens, MPI_INT, out.data(), twos, evens, MPI_INT, comm);
  gives("alltoallv", 5, 3);
  MPI_Alltoallw(in.data(), twos, byte_offsets, types, out.data(), twos, byte_offsets, types, comm);
  gives("alltoallw", 5, 3);
  MPI_Reduce_scatter(in.data(), out.data(), counts, MPI_INT, MPI_SUM, comm);
  gives("reduce-scatter", 0, 6);
  MPI_Scan(in.data(), out.data(), 7, MPI_INT, MPI_MAX, comm);
  gives("scan", 6, own);
  MPI_Exscan(in.data(), out.data(), 8, MPI_INT, MPI_MAX, comm);
  if (rank_in() != 0) gives("exscan", 7, own - 1);

  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(in.data(), out.data(), 9, MPI_INT, MPI_SUM, comm, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  gives("a non-blocking all-reduce", 8, 6);

  MPI_Comm ring = MPI_COMM_NULL;
  MPI_Cart_create(comm, 1, &counts[2], &counts[0], 0, &ring);
  MPI_Neighbor_allgather(in.data(), 4, MPI_INT, out.data(), 4, MPI_INT, ring);
  gives("the neighbors", 7, own % 3 + 1);
  MPI_Comm_free(&ring);
}

void traffic() {
  std::vector<float> values = input_of<float>(rank_in(), 16 << 20);
  MPI_Allreduce(MPI_IN_PLACE, values.data(), 16 << 20, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  expect(values == combined<float>(size_of(), 16 << 20), "64 MiB");
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  const std::map<std::string, void (*)()> checks{{"sizes", [] { sizes(); }},
                                                 {"gpu-memory", gpu_memory},
                                                 {"gpu-reset", device_reset},
                                                 {"session", session},
                                                 {"tolerated", tolerated_calls},
                                                 {"erroneous", erroneous_calls},
                                                 {"freeing", barrier_while_freeing},
                                                 {"many-barriers", many_barriers},
                                                 {"late-failure", failure_after_finalize},
                                                 {"lossy", lossy_sums},
                                                 {"random", [] { random_calls(false); }},
                                                 {"gpu-random", [] { random_calls(true); }},
                                                 {"types", types},
                                                 {"rank-order", rank_order},
                                                 {"mixed-types", mixed_types},
                                                 {"contiguous-types", contiguous_types},
                                                 {"user-operation", user_operation},
                                                 {"commuting-operation", commuting_operation},
                                                 {"inter-communicator", inter_communicator},
                                                 {"communicators", communicators},
                                                 {"progress", progress},
                                                 {"mismatch", mismatch},
                                                 {"threads", threads},
                                                 {"large-counts", large_counts},
                                                 {"with-fortran", with_fortran},
                                                 {"other-collectives", other_collectives},
                                                 {"traffic", traffic}};
  const std::vector<std::string> names(argv + 1, argv + argc);
  int provided = 0;
  MPI_Init_thread(
      &argc, &argv,
      std::ranges::count(names, "threads") != 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
      &provided);
  const auto needs_gpu = [](const std::string& name) { return name.starts_with("gpu-"); };
  const bool can_run = std::ranges::none_of(names, needs_gpu) || select_gpu(rank_in());
  for (const std::string& name : can_run ? names : std::vector<std::string>()) checks.at(name)();
  MPI_Finalize();
  after_finalize();
  return can_run ? 0 : 77;
}
