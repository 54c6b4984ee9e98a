// Calls at the edge of MPI's rules, or past it. They need at least two ranks.
#include <chrono>
#include <cstdlib>
#include <numeric>
#include <thread>
#include <vector>

#include "checks.h"

namespace {

int class_of(int code) {
  int error_class = MPI_SUCCESS;
  MPI_Error_class(code, &error_class);
  return error_class;
}

void expect_to_work(MPI_Comm comm) {
  int ranks = 1;
  const int code = MPI_Allreduce(MPI_IN_PLACE, &ranks, 1, MPI_INT, MPI_SUM, comm);
  expect(code == MPI_SUCCESS && ranks == size_of(comm), "a call after the odd one");
}

}  // namespace

void tolerated_calls() {
  std::vector<int> rows(size_of() + 2);
  std::iota(rows.begin(), rows.end(), 0);
  const std::vector<int> threes(size_of(), 3);
  const int rank = rank_in();

  // Each rank gets its row and both neighbours, into a buffer with room to spare.
  std::vector<int> own(5, -1);
  MPI_Scatterv(rows.data(), threes.data(), rows.data(), MPI_INT,
               rank == 0 ? MPI_IN_PLACE : own.data(), 5, MPI_INT, 0, MPI_COMM_WORLD);
  expect(rank == 0 || own == std::vector{rank, rank + 1, rank + 2, -1, -1}, "rows with halos");

  MPI_Gather(MPI_IN_PLACE, 0, MPI_INT, nullptr, 0, MPI_INT, 0, MPI_COMM_WORLD);
  expect_to_work(MPI_COMM_WORLD);
}

void erroneous_calls() {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm alone = MPI_COMM_NULL;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  MPI_Comm_dup(MPI_COMM_SELF, &alone);
  for (MPI_Comm it : {comm, alone}) MPI_Comm_set_errhandler(it, MPI_ERRORS_RETURN);
  const bool is_root = rank_in() == 0;
  std::vector<int> in(10, 1);
  std::vector<int> out(10);

  int code = MPI_Bcast(in.data(), is_root ? 10 : 5, MPI_INT, 0, comm);
  expect(class_of(code) == (is_root ? MPI_SUCCESS : MPI_ERR_TRUNCATE), "a long broadcast");
  expect_to_work(comm);
  code = MPI_Reduce(in.data(), out.data(), is_root ? 1 : 10, MPI_INT, MPI_SUM, 0, comm);
  expect(class_of(code) == (is_root ? MPI_ERR_TRUNCATE : MPI_SUCCESS), "a long reduce");
  expect_to_work(comm);

  // The root makes the call again if it is refused.
  const int refusal = class_of(PMPI_Reduce(in.data(), in.data(), 1, MPI_INT, MPI_SUM, 0, alone));
  code = MPI_Reduce(in.data(), in.data(), 1, MPI_INT, MPI_SUM, 0, comm);
  expect(class_of(code) == (is_root ? refusal : MPI_SUCCESS), "aliased buffers");
  if (code != MPI_SUCCESS) MPI_Reduce(MPI_IN_PLACE, in.data(), 1, MPI_INT, MPI_SUM, 0, comm);
  expect(!is_root || in[0] == size_of(), "the sum in place");

  MPI_Datatype uncommitted = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_INT, &uncommitted);
  expect(class_of(MPI_Bcast(in.data(), 1, uncommitted, 0, comm)) == MPI_ERR_TYPE, "no commit");
  expect(class_of(MPI_Bcast(in.data(), 1, MPI_INT, size_of(), comm)) == MPI_ERR_ROOT, "no root");
  expect_to_work(comm);
  MPI_Type_free(&uncommitted);
  for (MPI_Comm* it : {&comm, &alone}) MPI_Comm_free(it);
}

// MPI then gives the freed handle to a communicator of another size.
void barrier_while_freeing() {
  const auto on_delete = [](MPI_Comm comm, int, void*, void*) { return MPI_Barrier(comm); };
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr);
  for (int round = 0; round < 4; ++round) {
    MPI_Comm comm = MPI_COMM_NULL;
    MPI_Comm_split(MPI_COMM_WORLD, round % 2 == 0 ? 0 : rank_in() / 2, 0, &comm);
    MPI_Comm_set_attr(comm, key, nullptr);
    expect_to_work(comm);
    MPI_Comm_free(&comm);
  }
  MPI_Comm_free_keyval(&key);
}

void many_barriers() {
  std::vector<MPI_Comm> comms(60);
  for (MPI_Comm& comm : comms) {
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Barrier(comm);
  }
  expect_to_work(comms.back());
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
}

// Rank 1 exits with 3, so mpirun kills rank 0, whose stderr is slow. As in HDF5, the last
// collective is made by a callback within MPI_Finalize.
void failure_after_finalize() {
  const auto on_delete = [](MPI_Comm, int, void*, void*) {
    if (rank_in() == 0) {
      std::thread([] {
        flockfile(stderr);
        std::this_thread::sleep_for(std::chrono::seconds(2));
        funlockfile(stderr);
      }).detach();
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    expect_to_work(MPI_COMM_WORLD);
    return int{MPI_SUCCESS};
  };
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  if (rank_in() == 1) (void)std::atexit([] { std::_Exit(3); });
}
