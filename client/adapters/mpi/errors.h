// Failures on their way from the drop-in to a communicator's error handler.
#pragma once

#include <mpi.h>

#include <stdexcept>

namespace qr::mpi {

// A failure for which MPI has an error class. Any other exception becomes MPI_ERR_OTHER.
class MpiError : public std::runtime_error {
 public:
  MpiError(int error_class, const char* cause) : runtime_error(cause), error_class_(error_class) {}

  int error_class() const { return error_class_; }

 private:
  int error_class_;
};

// Throws if one of MPI's own calls has failed.
void check_mpi(int code);

// Calls the error handler, and returns a code whose string is the cause.
int raise_error(MPI_Comm comm, const std::exception& failure);

// The class of MPI's error for a send buffer that is the receive buffer, or MPI_SUCCESS if this MPI
// tolerates that. MPIs differ, and so do their settings.
int class_of_aliasing(bool in_reduce);

}  // namespace qr::mpi
