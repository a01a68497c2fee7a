#include "base/os/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/os/descriptor.h"

namespace cleave::os {
namespace {

// The child writes its error message here. The parent reads the other end of the pipe.
constexpr int kReportDescriptor = 3;
// Well within what a pipe holds, so the child never waits for us.
constexpr size_t kLongestMessage = 2048;

pid_t spawn(std::vector<std::string> command, int report) {
  std::vector<char*> arguments;
  for (std::string& word : command) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, report, kReportDescriptor);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    ::posix_spawn_file_actions_addopen(&actions, stream, "/dev/null", O_RDWR, 0);
  pid_t child = 0;
  const int error = ::posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot start {}: {}", command[0], std::strerror(error));
  return child;
}

// True once the child has written to the pipe or has ended. It counts short waits instead of reading the clock, so that
// time for which both processes were suspended does not count.
bool wait_until_readable(int pipe, double seconds) {
  constexpr double kStep = 0.1;
  pollfd watched{pipe, POLLIN, 0};
  for (int64_t step = 0; static_cast<double>(step) * kStep < seconds; ++step) {
    if (::poll(&watched, 1, static_cast<int>(1000 * std::min(kStep, seconds))) > 0) return true;
  }
  return false;
}

void end_with_parent() {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // The parent may have ended before that call, in which case the pipe has no reader.
  pollfd report{kReportDescriptor, 0, 0};
  if (::poll(&report, 1, 0) > 0) ::_exit(1);
  // Ctrl-C reaches both processes. It is for the parent to act on, and must not look like a crash.
  ::signal(SIGINT, SIG_IGN);
}

}  // namespace

std::string run_child(const std::vector<std::string>& command, double seconds) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("cannot make a pipe");
  const Descriptor reading(ends[0]);
  Descriptor writing(ends[1]);
  const pid_t child = spawn(command, writing.get());
  writing.close();

  const bool is_in_time = wait_until_readable(reading.get(), seconds);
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

// It leaves by _exit, since the exit handlers of a vendor's library may crash or hang after the work has succeeded.
void child_main(const std::function<void()>& work) {
  end_with_parent();
  const rlimit no_core{0, 0};
  ::setrlimit(RLIMIT_CORE, &no_core);
  try {
    work();
    ::_exit(0);
  } catch (const std::exception& error) {
    const std::string_view message = std::string_view(error.what()).substr(0, kLongestMessage);
    ::_exit(::write(kReportDescriptor, message.data(), message.size()) < 0 ? 2 : 1);
  }
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void set_environment_variable(const char* name, const std::string& value, bool replace) {
  ::setenv(name, value.c_str(), replace ? 1 : 0);
}

}  // namespace cleave::os
