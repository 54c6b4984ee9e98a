// The C functions that the drop-in replaces, through MPI's profiling interface.
#include <utility>

#include "client/adapters/mpi/collectives.h"
#include "client/adapters/mpi/report.h"
#include "client/adapters/mpi/serve.h"
#include "client/adapters/mpi/sizes.h"
#include "client/core/variables.h"

namespace qr::mpi {
namespace {

int world_rank = 0;
bool has_reported = false;

template <class Run, class Size>
int run_and_count(const char* function, Run run, Size size) {
  if (!is_reporting) return run().code;
  const auto start = std::chrono::steady_clock::now();
  const auto [code, way] = run();
  const auto time = std::chrono::steady_clock::now() - start;
  if (way) count_call(function, *way, code == MPI_SUCCESS ? size() : 0, time);
  return code;
}

// Once MPI_Finalize has returned, a rank that exits with an error gets the others killed. So the
// report comes from the callback of MPI_COMM_SELF's oldest attribute: MPI_Finalize runs it after
// the program's own callbacks, and before it waits for all ranks.
void report_within_finalize() {
  const auto report = [](MPI_Comm, int, void*, void*) {
    has_reported = Team::is_last_use();
    if (has_reported) print_report(world_rank);
    return int{MPI_SUCCESS};
  };
  int key = MPI_KEYVAL_INVALID;
  PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, report, &key, nullptr);
  PMPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  PMPI_Comm_free_keyval(&key);
}

template <class Start>
int start(Start original) {
  check_mpi_kind();
  const int code = original();
  if (code != MPI_SUCCESS) return code;
  Team::begin_use();
  PMPI_Comm_rank(MPI_COMM_WORLD, &world_rank);
  agree_on_daemons(world_rank);
  if (is_reporting) report_within_finalize();
  return code;
}

template <class Finalize>
int end(Finalize original) {
  int code = MPI_SUCCESS;
  const bool was_last = Team::end_use([&] { code = original(); });
  if (was_last && is_reporting && !std::exchange(has_reported, false)) print_report(world_rank);
  return code;
}

// Short calls gain nothing from memory that peers can map, and hints are for MPI to honour.
bool allocates_shared(MPI_Aint size_bytes, MPI_Info hints) {
  constexpr MPI_Aint kLeastBytes = 32 << 10;
  return size_bytes >= kLeastBytes && hints == MPI_INFO_NULL && daemon_id() != 0 &&
         (variable(kSingleCopyVariable).empty() || switch_variable(kSingleCopyVariable) != false);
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

int MPI_Comm_free(MPI_Comm* comm) { return Team::free(comm, PMPI_Comm_free); }

int MPI_Comm_disconnect(MPI_Comm* comm) { return Team::free(comm, PMPI_Comm_disconnect); }

int MPI_Alloc_mem(MPI_Aint size, MPI_Info info, void* address) {
  if (allocates_shared(size, info) && qr_host_alloc(size, static_cast<void**>(address)) == QR_OK)
    return MPI_SUCCESS;
  return PMPI_Alloc_mem(size, info, address);
}

int MPI_Free_mem(void* memory) {
  return memory != nullptr && qr_host_free(memory) == QR_OK ? MPI_SUCCESS : PMPI_Free_mem(memory);
}

#ifdef MPI_SESSION_NULL
int MPI_Session_init(MPI_Info info, MPI_Errhandler handler, MPI_Session* session) {
  check_mpi_kind();
  const int code = PMPI_Session_init(info, handler, session);
  if (code != MPI_SUCCESS) return code;
  Team::begin_session();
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

QR_BARRIER_ROW(QR_PLAIN_FORMS)
QR_COLLECTIVES(QR_PLAIN_FORMS)
QR_COLLECTIVES_WITH_TYPE_ARRAYS(QR_PLAIN_FORMS)
#if MPI_VERSION >= 4
QR_COLLECTIVES(QR_LARGE_FORMS)
QR_COLLECTIVES_WITH_TYPE_ARRAYS(QR_LARGE_FORMS)
#endif

#pragma GCC visibility pop
}
