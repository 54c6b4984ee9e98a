#include "client/adapters/python/native/routing.h"

#include <array>

#include "client/adapters/python/native/calling.h"

namespace qr::python {
namespace {

constexpr const char* kRequestName = "qreduce.request";
constexpr const char* kExpertsName = "qreduce.experts";

using Address = unsigned long long;

struct Request {
  std::shared_ptr<Member> member;
  std::shared_ptr<qr_request> request;
};

// A list of (receives, peer, dtype, address, count).
bool read_messages(PyObject* list, std::vector<qr_message>& messages) {
  for (Py_ssize_t i = 0; i < PyList_Size(list); ++i) {
    qr_message& message = messages.emplace_back();
    message.struct_size = sizeof message;
    Address data = 0;
    if (!PyArg_ParseTuple(PyList_GetItem(list, i), "piiKK", &message.receives, &message.peer,
                          &message.dtype, &data, &message.count)) {
      return false;
    }
    message.data = as<void*>(data);
  }
  return PyErr_Occurred() == nullptr;
}

// `function` is qr_dispatch or qr_combine.
PyObject* exchange(auto function, PyObject* capsule, PyObject* handle, const auto& call,
                   Address stream) {
  const auto experts = unwrap<qr_experts>(handle, kExpertsName);
  return none_if(experts && in_turn(capsule, [&](Member& member) {
                   return function(member.comm(), experts.get(), &call, as<void*>(stream));
                 }));
}

}  // namespace

// Messages need no turn: any thread may send and receive beside a collective.
PyObject* send_recv(PyObject*, PyObject* arguments) {
  PyObject* capsule = nullptr;
  PyObject* list = nullptr;
  Address stream = 0;
  std::vector<qr_message> messages;
  if (!PyArg_ParseTuple(arguments, "OOK", &capsule, &list, &stream) ||
      !read_messages(list, messages))
    return nullptr;
  const auto member = unwrap<Member>(capsule, kMemberName);
  return none_if(member && without_gil([&] {
                   return qr_send_recv(member->comm(), messages.data(), messages.size(),
                                       as<void*>(stream));
                 }));
}

PyObject* start(PyObject*, PyObject* arguments) {
  PyObject* capsule = nullptr;
  PyObject* list = nullptr;
  std::vector<qr_message> messages;
  if (!PyArg_ParseTuple(arguments, "OO", &capsule, &list) || !read_messages(list, messages))
    return nullptr;
  const auto member = unwrap<Member>(capsule, kMemberName);
  qr_request* request = nullptr;
  const bool has_started =
      member && without_gil([&] {
        return qr_send_recv_start(member->comm(), messages.data(), messages.size(), &request);
      });
  const std::shared_ptr<qr_request> owned(request, qr_request_free);
  return has_started ? wrap(std::make_shared<Request>(member, owned), kRequestName) : nullptr;
}

PyObject* test(PyObject*, PyObject* request) {
  const auto held = unwrap<Request>(request, kRequestName);
  int is_done = 0;
  const bool is_well =
      held && without_gil([&] {
        return qr_request_test(held->member->comm(), held->request.get(), &is_done);
      });
  return is_well ? PyBool_FromLong(is_done) : nullptr;
}

PyObject* wait(PyObject*, PyObject* request) {
  const auto held = unwrap<Request>(request, kRequestName);
  int peer = 0;
  const bool is_well = held && without_gil([&] {
                         return qr_request_wait(held->member->comm(), held->request.get(), &peer);
                       });
  return is_well ? PyLong_FromLong(peer) : nullptr;
}

PyObject* make_experts(PyObject*, PyObject* arguments) {
  PyObject* capsule = nullptr;
  qr_experts_options options{};
  options.struct_size = sizeof options;
  qr_experts* experts = nullptr;
  size_t route_bytes = 0;
  if (!PyArg_ParseTuple(arguments, "OiIIIII", &capsule, &options.dtype, &options.num_experts,
                        &options.max_tokens, &options.hidden, &options.top_k, &options.capacity) ||
      !in_turn(capsule, [&](Member& member) {
        member.free_dropped();
        const qr_status status = qr_experts_create(member.comm(), &options, &experts);
        return status != QR_OK ? status
                               : qr_experts_route_bytes(member.comm(), experts, &route_bytes);
      })) {
    return nullptr;
  }
  const auto destroy = [member = unwrap<Member>(capsule, kMemberName)](qr_experts* held) {
    member->drop([held](qr_comm* comm) { qr_experts_destroy(comm, held); });
  };
  return Py_BuildValue("NN", wrap(std::shared_ptr<qr_experts>(experts, destroy), kExpertsName),
                       PyLong_FromSize_t(route_bytes));
}

PyObject* dispatch(PyObject*, PyObject* arguments) {
  PyObject* capsule = nullptr;
  PyObject* handle = nullptr;
  qr_dispatch_call call{};
  call.struct_size = sizeof call;
  std::array<Address, 7> at{};
  auto& [stream, in, ids, rows, scales, counts, route] = at;
  if (!PyArg_ParseTuple(arguments, "OOKiiipKKKKKKK", &capsule, &handle, &stream, &call.half,
                        &call.codec, &call.ids_dtype, &call.fp8, &call.tokens, &in, &ids, &rows,
                        &scales, &counts, &route)) {
    return nullptr;
  }
  call.in = as<void*>(in);
  call.ids = as<void*>(ids);
  call.rows = as<void*>(rows);
  call.scales = as<float*>(scales);
  call.counts = as<int32_t*>(counts);
  call.route = as<void*>(route);
  return exchange(qr_dispatch, capsule, handle, call, stream);
}

PyObject* combine(PyObject*, PyObject* arguments) {
  PyObject* capsule = nullptr;
  PyObject* handle = nullptr;
  qr_combine_call call{};
  call.struct_size = sizeof call;
  std::array<Address, 5> at{};
  auto& [stream, rows, route, weights, out] = at;
  if (!PyArg_ParseTuple(arguments, "OOKiiKKKKK", &capsule, &handle, &stream, &call.half,
                        &call.codec, &call.tokens, &rows, &route, &weights, &out)) {
    return nullptr;
  }
  call.rows = as<void*>(rows);
  call.route = as<void*>(route);
  call.weights = as<float*>(weights);
  call.out = as<void*>(out);
  return exchange(qr_combine, capsule, handle, call, stream);
}

}  // namespace qr::python
