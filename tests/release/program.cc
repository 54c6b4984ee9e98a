// Passes options, a call and an info, each at the size that a released header gave it.
#include <iostream>

#include "qreduce.hpp"

int main(int, char** argv) try {
  qr_comm_options options{};
  options.backend = QR_BACKEND_CPU;
  const qreduce::Communicator comm("released", std::stoi(argv[1]), std::stoi(argv[2]), options);
  const qreduce::Buffer buffer = comm.allocate(sizeof(float));
  *buffer.data<float>() = static_cast<float>(comm.info().rank + 1);
  qr_call call{};
  call.dtype = QR_F32;
  call.in = call.out = buffer.data();
  call.count = 1;
  const uint64_t before = comm.info().calls;
  comm.submit(call);
  std::cout << *buffer.data<float>() << " after " << comm.info().calls - before << " call of "
            << comm.info().world << " ranks\n";
  return 0;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
