// The rest of the interface, for programs that open this library by name and look functions up.
#include "client/nccl/real.h"

// All take at most nine integers or pointers, and the calling conventions let a function be handed
// more than it takes.
#define QR_FORWARD(name)                                                                 \
  extern "C" [[gnu::visibility("default")]] qr::nccl::Code name(                         \
      void* a, void* b, void* c, void* d, void* e, void* f, void* g, void* h, void* i) { \
    return QR_REAL(name, a, b, c, d, e, f, g, h, i);                                     \
  }

QR_FORWARD(ncclAlltoAll)
QR_FORWARD(ncclAllToAll)
QR_FORWARD(ncclAllToAllv)
QR_FORWARD(ncclBcast)
QR_FORWARD(ncclBroadcast)
QR_FORWARD(ncclCommCount)
QR_FORWARD(ncclCommCuDevice)
QR_FORWARD(ncclCommDeregister)
QR_FORWARD(ncclCommFinalize)
QR_FORWARD(ncclCommRegister)
QR_FORWARD(ncclCommUserRank)
QR_FORWARD(ncclCommWindowDeregister)
QR_FORWARD(ncclCommWindowRegister)
QR_FORWARD(ncclGather)
QR_FORWARD(ncclGetUniqueId)
QR_FORWARD(ncclGetVersion)
QR_FORWARD(ncclMemAlloc)
QR_FORWARD(ncclMemFree)
QR_FORWARD(ncclRecv)
QR_FORWARD(ncclRedOpCreatePreMulSum)
QR_FORWARD(ncclRedOpDestroy)
QR_FORWARD(ncclReduce)
QR_FORWARD(ncclScatter)
QR_FORWARD(ncclSend)
