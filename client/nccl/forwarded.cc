// The rest of the interface, for programs that open this library by name and look functions up.
#include "client/nccl/real.h"

// All take at most eleven integers or pointers, and the calling conventions let a function be
// handed more than it takes.
#define QR_FORWARD_OR(name, if_missing)                                                          \
  extern "C" [[gnu::visibility("default")]] qr::nccl::Code name(                                 \
      void* a, void* b, void* c, void* d, void* e, void* f, void* g, void* h, void* i, void* j,  \
      void* k) {                                                                                 \
    return qr::nccl::call_real(QR_FIND_REAL(name), qr::nccl::Code::if_missing, a, b, c, d, e, f, \
                               g, h, i, j, k);                                                   \
  }
#define QR_FORWARD(name) QR_FORWARD_OR(name, kSystemError)

// They only save memory, and vLLM calls them wherever it finds them. RCCL has neither.
QR_FORWARD_OR(ncclCommResume, kSuccess)
QR_FORWARD_OR(ncclCommSuspend, kSuccess)

QR_FORWARD(ncclAllGatherConfig)
QR_FORWARD(ncclAllReduceConfig)
QR_FORWARD(ncclAlltoAll)
QR_FORWARD(ncclAllToAll)
QR_FORWARD(ncclAlltoAllConfig)
QR_FORWARD(ncclAllToAllv)
QR_FORWARD(ncclBcast)
QR_FORWARD(ncclBroadcast)
QR_FORWARD(ncclBroadcastConfig)
QR_FORWARD(ncclCommCount)
QR_FORWARD(ncclCommCuDevice)
QR_FORWARD(ncclCommDeregister)
QR_FORWARD(ncclCommFinalize)
QR_FORWARD(ncclCommGetUniqueId)
QR_FORWARD(ncclCommGrow)
QR_FORWARD(ncclCommMemStats)
QR_FORWARD(ncclCommQueryProperties)
QR_FORWARD(ncclCommRegister)
QR_FORWARD(ncclCommUserRank)
QR_FORWARD(ncclCommWindowDeregister)
QR_FORWARD(ncclCommWindowRegister)
QR_FORWARD(ncclDevCommCreate)
QR_FORWARD(ncclDevCommDestroy)
QR_FORWARD(ncclGather)
QR_FORWARD(ncclGatherConfig)
QR_FORWARD(ncclGetUniqueId)
QR_FORWARD(ncclGetVersion)
QR_FORWARD(ncclMemAlloc)
QR_FORWARD(ncclMemFree)
QR_FORWARD(ncclPutSignal)
QR_FORWARD(ncclRecv)
QR_FORWARD(ncclRedOpCreatePreMulSum)
QR_FORWARD(ncclRedOpDestroy)
QR_FORWARD(ncclReduce)
QR_FORWARD(ncclReduceConfig)
QR_FORWARD(ncclReduceScatterConfig)
QR_FORWARD(ncclScatter)
QR_FORWARD(ncclScatterConfig)
QR_FORWARD(ncclSend)
QR_FORWARD(ncclSetEncryption)
QR_FORWARD(ncclSignal)
QR_FORWARD(ncclWaitSignal)
QR_FORWARD(ncclWinGetUserPtr)
