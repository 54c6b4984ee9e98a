// The rest of NCCL's API, forwarded unchanged, for programs that dlopen this library as their NCCL.
#include <array>

#include "client/adapters/nccl/alone.h"
#include "client/adapters/nccl/batch.h"
#include "client/adapters/nccl/real.h"

// Every function takes at most eleven integers or pointers, and the calling conventions allow
// passing more arguments than a function takes. So one signature serves all.
#define QR_FORWARD_AFTER(name, if_missing, first_step)                                           \
  extern "C" [[gnu::visibility("default")]] qr::nccl::Code name(                                 \
      void* a, void* b, void* c, void* d, void* e, void* f, void* g, void* h, void* i, void* j,  \
      void* k) {                                                                                 \
    [[maybe_unused]] const std::array arguments{a, b, c, d, e, f, g, h, i, j, k};                \
    first_step;                                                                                  \
    return qr::nccl::call_real(QR_FIND_REAL(name), qr::nccl::Code::if_missing, a, b, c, d, e, f, \
                               g, h, i, j, k);                                                   \
  }
#define QR_FORWARD_OR(name, if_missing) QR_FORWARD_AFTER(name, if_missing, (void)0)
#define QR_FORWARD(name) QR_FORWARD_OR(name, kSystemError)
// For a call on a stream. The communicator is argument `place`, from 0, and the stream is the next.
#define QR_FORWARD_QUEUED(name, place)                                               \
  QR_FORWARD_AFTER(name, kSystemError,                                               \
                   auto* const comm = static_cast<qr::nccl::Comm>(arguments[place]); \
                   if (qr::nccl::is_alone(comm)) return qr::nccl::refuse_alone();    \
                   qr::nccl::Batch::of_this_thread().note_stream(comm, arguments[(place) + 1]))
// For a function that needs the peers of its first argument, a communicator.
#define QR_FORWARD_WITH_PEERS(name)                                    \
  QR_FORWARD_AFTER(name, kSystemError,                                 \
                   if (qr::nccl::is_alone(static_cast<qr::nccl::Comm>( \
                           arguments[0]))) return qr::nccl::refuse_alone())

// These two only save memory, so they succeed if the real library lacks them, as RCCL does. vLLM
// calls them whenever it finds them.
QR_FORWARD_OR(ncclCommResume, kSuccess)
QR_FORWARD_OR(ncclCommSuspend, kSuccess)

QR_FORWARD(ncclCommCuDevice)
QR_FORWARD(ncclCommDeregister)
QR_FORWARD(ncclCommFinalize)
QR_FORWARD(ncclCommGetUniqueId)
QR_FORWARD_WITH_PEERS(ncclCommGrow)
QR_FORWARD(ncclCommMemStats)
QR_FORWARD(ncclCommQueryProperties)
QR_FORWARD(ncclCommRegister)
QR_FORWARD_WITH_PEERS(ncclDevCommCreate)
QR_FORWARD(ncclDevCommDestroy)
QR_FORWARD(ncclGetUniqueId)
QR_FORWARD(ncclGetVersion)
QR_FORWARD(ncclMemAlloc)
QR_FORWARD(ncclMemFree)
QR_FORWARD(ncclRedOpCreatePreMulSum)
QR_FORWARD(ncclRedOpDestroy)
QR_FORWARD(ncclSetEncryption)
QR_FORWARD(ncclWinGetUserPtr)

QR_FORWARD_QUEUED(ncclAllGatherConfig, 4)
QR_FORWARD_QUEUED(ncclAllReduceConfig, 5)
QR_FORWARD_QUEUED(ncclAlltoAllConfig, 4)
QR_FORWARD_QUEUED(ncclAllToAllv, 7)
QR_FORWARD_QUEUED(ncclBroadcastConfig, 5)
QR_FORWARD_QUEUED(ncclGatherConfig, 5)
QR_FORWARD_QUEUED(ncclPutSignal, 9)
QR_FORWARD_QUEUED(ncclReduceConfig, 6)
QR_FORWARD_QUEUED(ncclReduceScatterConfig, 5)
QR_FORWARD_QUEUED(ncclScatterConfig, 5)
QR_FORWARD_QUEUED(ncclSignal, 4)
QR_FORWARD_QUEUED(ncclWaitSignal, 2)
