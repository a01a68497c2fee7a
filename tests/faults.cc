// Preloaded by test_faults.py. Of the calls that change files, the one that FAULT_AT counts meets the fault FAULT.
// Each sync and rename is named on standard error.
#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

// Whether the call is to fail.
bool strikes() {
  static std::atomic<long> calls;
  const char* at = std::getenv("FAULT_AT");
  const char* fault = std::getenv("FAULT");
  if (at == nullptr || fault == nullptr || ++calls != std::strtol(at, nullptr, 10)) return false;
  std::fputs("the fault strikes\n", stderr);
  errno = ENOSPC;
  if (std::string_view(fault) == "full") return true;
  kill(getpid(), std::string_view(fault) == "kill" ? SIGKILL : SIGINT);
  usleep(50'000);
  return false;
}

template <class Function>
Function* real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

extern "C" ssize_t write(int file, const void* data, size_t size) {
  return file > STDERR_FILENO && strikes() ? -1 : real<ssize_t(int, const void*, size_t)>("write")(file, data, size);
}

extern "C" int fsync(int file) {
  std::fputs("sync\n", stderr);
  return real<int(int)>("fsync")(file);
}

extern "C" int rename(const char* from, const char* to) {
  std::fputs("rename\n", stderr);
  return strikes() ? -1 : real<int(const char*, const char*)>("rename")(from, to);
}
