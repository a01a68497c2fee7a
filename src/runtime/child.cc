#include "runtime/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>

#include "base/descriptor.h"
#include "base/error.h"

namespace cleave {
namespace {

// Well within what a pipe holds, so the child never waits for us.
constexpr size_t kLongestMessage = 2048;

// It leaves by _exit: the parent's destructors would remove the parent's files.
[[noreturn]] void be_the_child(const std::function<void()>& work, int report, pid_t parent) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(1);
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  // A crash handler of the host program would hide the cause, and report a crash that the host did not have.
  for (const int crash : {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV}) ::signal(crash, SIG_DFL);
  const int nowhere = ::open("/dev/null", O_WRONLY);
  ::dup2(nowhere, STDOUT_FILENO);
  ::dup2(nowhere, STDERR_FILENO);
  try {
    work();
    ::_exit(0);
  } catch (const std::exception& error) {
    const std::string_view message = std::string_view(error.what()).substr(0, kLongestMessage);
    ::_exit(::write(report, message.data(), message.size()) < 0 ? 2 : 1);
  } catch (...) {
    ::_exit(1);
  }
}

// True once the child has written or ended. It counts in short steps, and not by the clock, so that time for which both
// processes were suspended does not count.
bool wait_for_word(int report, double seconds) {
  constexpr double kStep = 0.1;
  pollfd watched{report, POLLIN, 0};
  for (int64_t step = 0; static_cast<double>(step) * kStep < seconds; ++step) {
    if (::poll(&watched, 1, static_cast<int>(1000 * std::min(kStep, seconds))) > 0) return true;
  }
  return false;
}

}  // namespace

std::string run_in_child(const std::function<void()>& work, double seconds) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("cannot make a pipe");
  const Descriptor reading(ends[0]);
  Descriptor writing(ends[1]);
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child < 0) fail_with_errno("cannot start a process");
  if (child == 0) be_the_child(work, writing.get(), parent);
  writing.close();

  const bool is_in_time = wait_for_word(reading.get(), seconds);
  if (!is_in_time) ::kill(child, SIGKILL);
  int status = 0;
  while (::waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) fail_with_errno("cannot wait for a process");
  }
  if (!is_in_time) return format("gave no answer in {:.3g} s", seconds);
  if (WIFSIGNALED(status)) return format("crashed ({})", ::strsignal(WTERMSIG(status)));
  if (WEXITSTATUS(status) == 0) return "";
  std::string message(kLongestMessage, '\0');
  message.resize(std::max<ssize_t>(::read(reading.get(), message.data(), message.size()), 0));
  if (message.empty()) return format("failed with exit code {}", WEXITSTATUS(status));
  return "failed: " + message;
}

}  // namespace cleave
