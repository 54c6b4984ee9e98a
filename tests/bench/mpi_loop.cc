// An ordinary MPI program that alternates work and all-reduces, and prints the seconds that it
// took. Usage: qreduce-mpi-loop BYTES CALLS WORK    (WORK: multiplications between two calls)
#include <mpi.h>

#include <cstdio>
#include <random>
#include <string>
#include <vector>

namespace {

// Whole numbers, so that no order of summation changes a result.
std::vector<float> input_of(int rank, size_t count) {
  std::minstd_rand random(rank + 1);
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random() % 1000);
  return values;
}

}  // namespace

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape)
  MPI_Init(&argc, &argv);
  const std::vector<std::string> words(argv, argv + argc);
  const int count = std::stoi(words.at(1)) / static_cast<int>(sizeof(float));
  const int calls = std::stoi(words.at(2));
  const int work = std::stoi(words.at(3));
  int rank = 0;
  int world = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &world);
  const std::vector<float> in = input_of(rank, count);
  std::vector<float> out(count);
  const auto reduce = [&] {
    MPI_Allreduce(in.data(), out.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
  };

  reduce();
  out.assign(count, -1);
  volatile double product = 1;
  const double start = MPI_Wtime();
  for (int call = 0; call < calls; ++call) {
    for (int i = 0; i < work; ++i) product = product * -1;
    reduce();
  }
  const double seconds = MPI_Wtime() - start;

  for (int peer = 0; peer < world; ++peer) {
    const std::vector<float> part = input_of(peer, count);
    for (int i = 0; i < count; ++i) out[i] -= part[i];
  }
  if (out != std::vector<float>(count)) MPI_Abort(MPI_COMM_WORLD, 1);
  if (rank == 0) (void)std::printf("%f\n", seconds);
  MPI_Finalize();
}
