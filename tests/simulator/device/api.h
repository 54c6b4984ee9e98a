// The simulator's runtime, in the shape that CUDA and HIP share.
#pragma once

#include <cstddef>
#include <cstdint>

#include "proto/wire/types.h"
#include "tests/simulator/device/kernel_calls.h"

namespace qr::sim {

class Stream;
struct Event;
struct Graph;

}  // namespace qr::sim

using simStream_t = qr::sim::Stream*;
using simEvent_t = qr::sim::Event*;
using simGraph_t = qr::sim::Graph*;
using simGraphExec_t = qr::sim::Graph*;
using simGraphNode_t = qr::sim::Graph*;

enum simError_t {
  simSuccess,
  simErrorInvalidValue,
  simErrorInvalidDevice,
  simErrorInvalidHandle,
  simErrorInvalidConfiguration,
  simErrorMemoryAllocation,
  simErrorStreamCapture,
  simErrorNotReady,
  simErrorLaunchFailure,  // a kernel has faulted
};

enum simStreamCaptureStatus { simStreamCaptureStatusNone, simStreamCaptureStatusActive };

// Flags and kinds that change nothing here.
enum : unsigned {
  simStreamNonBlocking,
  simStreamCaptureModeGlobal,
  simStreamCaptureModeRelaxed,
  simEventDefault,
  simEventDisableTiming,
  simHostRegisterMapped,
  simHostRegisterPortable,
  simMemcpyDefault,
  simMemcpyHostToDevice,
  simMemcpyDeviceToHost,
  simFuncAttributeMaxDynamicSharedMemorySize,
};

// NOLINTBEGIN(readability-identifier-naming): as the vendors name them
struct simFuncAttributes {};

struct simDeviceProp {
  const char* name;
};

extern qr::sim::Stream* const simStreamPerThread;

simError_t simGetLastError();
const char* simGetErrorString(simError_t code);

simError_t simGetDeviceCount(int* count);
simError_t simGetDeviceProperties(simDeviceProp* properties, int ordinal);
simError_t simSetDevice(int ordinal);
simError_t simDeviceSynchronize();

simError_t simMalloc(void** memory, size_t size_bytes);
simError_t simFree(void* memory);
simError_t simMemGetInfo(size_t* free, size_t* total);
simError_t simHostRegister(void* memory, size_t size_bytes, unsigned flags);
simError_t simHostUnregister(void* memory);
simError_t simHostGetDevicePointer(void** on_device, void* memory, unsigned flags);
simError_t simMemcpyAsync(void* to, const void* from, size_t size_bytes, unsigned kind,
                          simStream_t stream);
simError_t simMemsetAsync(void* memory, int value, size_t size_bytes, simStream_t stream);

simError_t simStreamCreateWithFlags(simStream_t* stream, unsigned flags);
simError_t simStreamDestroy(simStream_t stream);
simError_t simStreamQuery(simStream_t stream);
simError_t simStreamSynchronize(simStream_t stream);
simError_t simStreamWaitEvent(simStream_t stream, simEvent_t event, unsigned flags);

simError_t simEventCreate(simEvent_t* event);
simError_t simEventCreateWithFlags(simEvent_t* event, unsigned flags);
simError_t simEventDestroy(simEvent_t event);
simError_t simEventRecord(simEvent_t event, simStream_t stream);
simError_t simEventSynchronize(simEvent_t event);
simError_t simEventElapsedTime(float* milliseconds, simEvent_t start, simEvent_t end);

simError_t simStreamBeginCapture(simStream_t stream, unsigned mode);
simError_t simStreamEndCapture(simStream_t stream, simGraph_t* graph);
simError_t simStreamGetCaptureInfo(simStream_t stream, simStreamCaptureStatus* status,
                                   unsigned long long* id);
simError_t simGraphInstantiateWithFlags(simGraphExec_t* ready, simGraph_t graph, unsigned flags);
simError_t simGraphLaunch(simGraphExec_t ready, simStream_t stream);
simError_t simGraphDestroy(simGraph_t graph);
simError_t simGraphExecDestroy(simGraphExec_t ready);

simError_t simFuncGetAttributes(simFuncAttributes* attributes, const void* kernel);
simError_t simFuncSetAttribute(const void* kernel, unsigned attribute, int value);
// NOLINTEND(readability-identifier-naming)

// What the vendors spell differently.
namespace qr::sim {

BackendKind vendor();

// -1 while the thread has none. Calls then go to ordinal 0.
int& current_ordinal();

// Null if the handle names no stream.
const Stream* find_stream(simStream_t stream);

// The kernel takes its one argument by reference.
simError_t launch(const void* kernel, dim3 grid, dim3 block, const void* argument,
                  size_t argument_bytes, uint32_t shared_bytes, simStream_t stream);

// Lets the next kernel see earlier ones' stores with plain C++ accesses, which bypass the caches.
simError_t write_back_stores(simStream_t stream);

// Event nodes, which act on the event at each replay.
simError_t wait_in_graph(simStream_t stream, simEvent_t event);
simError_t record_at_end_of_graph(simStream_t stream, simEvent_t event, simGraphNode_t& node);

// Stores `value` in `signal`, after a release at system scope. Then waits until `awaited` has it.
simError_t signal_and_wait(simStream_t stream, uint64_t* signal, uint64_t* awaited, uint64_t value);

}  // namespace qr::sim
