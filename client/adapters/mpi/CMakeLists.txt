add_library(qreduce_mpi SHARED
  cluster.cc datatype.cc errors.cc interface.cc memory.cc movement.cc node.cc operation.cc process.cc
  relay.cc report.cc request.cc shares.cc sizes.cc team.cc)

include(CheckCXXSourceCompiles)
block()
  set(CMAKE_REQUIRED_LIBRARIES MPI::MPI_CXX)
  check_cxx_source_compiles(
    "#include <mpi.h>\nstatic_assert(sizeof(MPI_Fint) == sizeof(int), \"\"); int main() {}"
    QREDUCE_FORTRAN_INTEGER_IS_INT)
endblock()
if(QREDUCE_FORTRAN_INTEGER_IS_INT)
  target_sources(qreduce_mpi PRIVATE fortran.cc)
else()
  message(WARNING "This MPI's Fortran INTEGER is not C's int, so Fortran bypasses the drop-in")
endif()

# A short call passes through most of these files, and takes only a few hundred nanoseconds.
set_target_properties(qreduce_mpi PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
target_compile_features(qreduce_mpi PRIVATE cxx_std_20)
target_include_directories(qreduce_mpi PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
target_link_libraries(qreduce_mpi PRIVATE qreduce::qreduce MPI::MPI_CXX)
target_link_options(qreduce_mpi
  PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,defs)
qr_hide_cpp_runtime(qreduce_mpi)
