#include "client/adapters/mpi/sizes.h"

namespace qr::mpi::sizes {
namespace {

// MPI's queries of a communicator all have this form.
int ask(int (*query)(MPI_Comm, int*), MPI_Comm comm) {
  int answer = 0;
  query(comm, &answer);
  return answer;
}

bool is_inter(MPI_Comm comm) { return ask(PMPI_Comm_test_inter, comm) != 0; }

}  // namespace

uint64_t bytes_of(MPI_Count count, MPI_Datatype type) {
  MPI_Count size = 0;
  // Some MPIs accept any type beside a count of 0.
  if (count != 0) PMPI_Type_size_x(type, &size);
  return count * size;
}

int local_ranks(MPI_Comm comm) { return ask(PMPI_Comm_size, comm); }

int peers(MPI_Comm comm) {
  return is_inter(comm) ? ask(PMPI_Comm_remote_size, comm) : local_ranks(comm);
}

int neighbors(MPI_Comm comm) {
  const int topology = ask(PMPI_Topo_test, comm);
  if (topology == MPI_CART) return 2 * ask(PMPI_Cartdim_get, comm);
  int sources = 0;
  int unused = 0;
  if (topology == MPI_GRAPH) PMPI_Graph_neighbors_count(comm, ask(PMPI_Comm_rank, comm), &sources);
  if (topology == MPI_DIST_GRAPH) PMPI_Dist_graph_neighbors_count(comm, &sources, &unused, &unused);
  return sources;
}

bool is_root(int root, MPI_Comm comm) {
  return root == (is_inter(comm) ? MPI_ROOT : ask(PMPI_Comm_rank, comm));
}

}  // namespace qr::mpi::sizes
