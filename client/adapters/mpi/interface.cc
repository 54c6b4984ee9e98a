// The C functions that the drop-in replaces, through MPI's profiling interface.
#include "client/adapters/mpi/collectives.h"
#include "client/adapters/mpi/report.h"
#include "client/adapters/mpi/serve.h"
#include "client/adapters/mpi/sizes.h"

namespace qr::mpi {
namespace {

int world_rank = 0;

template <class Run, class Size>
int run_and_count(const char* function, Run run, Size size) {
  if (!is_reporting) return run().code;
  const auto start = std::chrono::steady_clock::now();
  const auto [code, way] = run();
  const auto time = std::chrono::steady_clock::now() - start;
  if (way) count_call(function, *way, code == MPI_SUCCESS ? size() : 0, time);
  return code;
}

template <class Start>
int start(Start original) {
  check_mpi_kind();
  const int code = original();
  if (code != MPI_SUCCESS) return code;
  Team::begin_use();
  PMPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
  agree_on_daemons(world_rank);
  return code;
}

template <class Finalize>
int end(Finalize original) {
  int code = MPI_SUCCESS;
  if (Team::end_use([&] { code = original(); }) && is_reporting) print_report(world_rank);
  return code;
}

}  // namespace
}  // namespace qr::mpi

using namespace qr::mpi;  // NOLINT(google-build-using-namespace)
using qr::mpi::sizes::neighbors;
using qr::mpi::sizes::peers;

extern "C" {
#pragma GCC visibility push(default)

int MPI_Init(int* argc, char*** argv) {
  return start([&] { return PMPI_Init(argc, argv); });
}

int MPI_Init_thread(int* argc, char*** argv, int required, int* provided) {
  return start([&] { return PMPI_Init_thread(argc, argv, required, provided); });
}

int MPI_Finalize() { return end(PMPI_Finalize); }

#ifdef MPI_SESSION_NULL
int MPI_Session_init(MPI_Info info, MPI_Errhandler handler, MPI_Session* session) {
  check_mpi_kind();
  const int code = PMPI_Session_init(info, handler, session);
  if (code != MPI_SUCCESS) return code;
  Team::begin_use();
  MPI_Group world = MPI_GROUP_NULL;
  if (is_reporting &&
      PMPI_Group_from_session_pset(*session, "mpi://WORLD", &world) == MPI_SUCCESS) {
    PMPI_Group_rank(world, &world_rank);
    PMPI_Group_free(&world);
  }
  return code;
}

int MPI_Session_finalize(MPI_Session* session) {
  return end([&] { return PMPI_Session_finalize(session); });
}
#endif

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names
#define QR_PARAMETER(function, i) Parameter<function, i> argument##i

// `suffix` is _c for the large-count forms, which the report counts with the others.
#define QR_FORMS(suffix, Name, name, count, runner, size)                                        \
  int MPI_##Name##suffix(QR_LIST_##count(QR_PARAMETER, PMPI_##Name##suffix)) {                   \
    return run_and_count(                                                                        \
        "MPI_" #Name, [&] { return runner<PMPI_##Name##suffix>(QR_ARGUMENTS(count)); },          \
        [&] { return sizes::size(QR_ARGUMENTS(count)); });                                       \
  }                                                                                              \
  int MPI_I##name##suffix(QR_LIST_##count(QR_PARAMETER, PMPI_I##name##suffix),                   \
                          MPI_Request* request) {                                                \
    return run_and_count(                                                                        \
        "MPI_I" #name, [&] { return pass<PMPI_I##name##suffix>(QR_ARGUMENTS(count), request); }, \
        [&] { return sizes::size(QR_ARGUMENTS(count)); });                                       \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define QR_PLAIN_FORMS(...) QR_FORMS(, __VA_ARGS__)
#define QR_LARGE_FORMS(...) QR_FORMS(_c, __VA_ARGS__)

QR_BARRIER(QR_PLAIN_FORMS)
QR_COLLECTIVES(QR_PLAIN_FORMS)
QR_COLLECTIVES_WITH_TYPE_ARRAYS(QR_PLAIN_FORMS)
#if MPI_VERSION >= 4
QR_COLLECTIVES(QR_LARGE_FORMS)
QR_COLLECTIVES_WITH_TYPE_ARRAYS(QR_LARGE_FORMS)
#endif

#pragma GCC visibility pop
}
