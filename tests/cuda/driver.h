#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <boost/preprocessor/stringize.hpp>

// The driver's own function. It is not linked, so that the tests can skip where there is no driver.
#define QR_DRIVER(name)                \
  reinterpret_cast<decltype(&(name))>( \
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), BOOST_PP_STRINGIZE(name)))

// For a call of the runtime or of the driver.
#define EXPECT_CUDA(call) EXPECT_EQ(static_cast<int>(call), 0)
