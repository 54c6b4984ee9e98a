#include "client/adapters/mpi/errors.h"

#include <array>
#include <string>

namespace qr::mpi {
namespace {

int class_of(int code) {
  int error_class = MPI_ERR_OTHER;
  PMPI_Error_class(code, &error_class);
  return error_class;
}

// A gather stands for all collectives that only copy.
std::array<int, 2> try_aliasing() {
  int has_started = 0;
  int has_ended = 0;
  PMPI_Initialized(&has_started);
  PMPI_Finalized(&has_ended);
  // A program that uses only sessions has no MPI_COMM_SELF.
  if (has_started == 0 || has_ended != 0) return {MPI_SUCCESS, MPI_SUCCESS};
  MPI_Comm alone = MPI_COMM_NULL;
  check_mpi(PMPI_Comm_split(MPI_COMM_SELF, 0, 0, &alone));
  PMPI_Comm_set_errhandler(alone, MPI_ERRORS_RETURN);
  int value = 0;
  const std::array classes{class_of(PMPI_Gather(&value, 1, MPI_INT, &value, 1, MPI_INT, 0, alone)),
                           class_of(PMPI_Reduce(&value, &value, 1, MPI_INT, MPI_SUM, 0, alone))};
  PMPI_Comm_free(&alone);
  return classes;
}

}  // namespace

void check_mpi(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  PMPI_Error_string(code, text.data(), &length);
  throw MpiError(class_of(code), text.data());
}

int raise_error(MPI_Comm comm, const std::exception& failure) {
  const auto* const known = dynamic_cast<const MpiError*>(&failure);
  const int error_class = known != nullptr ? known->error_class() : MPI_ERR_OTHER;
  int code = error_class;
  if (PMPI_Add_error_code(error_class, &code) == MPI_SUCCESS) {
    const std::string text = std::string("qreduce: ") + failure.what();
    PMPI_Add_error_string(code, text.substr(0, MPI_MAX_ERROR_STRING - 1).c_str());
  }
  PMPI_Comm_call_errhandler(comm, code);
  return code;
}

int class_of_aliasing(bool in_reduce) {
  static const std::array classes = try_aliasing();
  return classes[in_reduce ? 1 : 0];
}

}  // namespace qr::mpi
