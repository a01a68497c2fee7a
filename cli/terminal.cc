#include "terminal.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <iostream>
#include <thread>

#include <indicators/progress_bar.hpp>

#include "cleave/inspect.h"
#include "printable.h"

namespace cleave::cli {
namespace {

namespace option = indicators::option;

constexpr size_t kBarWidth = 20;
constexpr std::string_view kEraseLine = "\r\x1b[K";

// A line that wraps could not be erased.
size_t room_for_text() {
  constexpr size_t kUsualColumns = 80;
  constexpr size_t kBarAndMargins = kBarWidth + 5;
  winsize window{};
  const bool is_known = ::ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col > kBarAndMargins;
  return (is_known ? window.ws_col : kUsualColumns) - kBarAndMargins;
}

}  // namespace

struct ProgressLine::Bar {
  indicators::ProgressBar bar{option::BarWidth{kBarWidth}, option::Stream{std::cerr}};
};

ProgressLine::ProgressLine(bool quiet) {
  if (!quiet && ::isatty(STDERR_FILENO) != 0) bar_ = std::make_unique<Bar>();
}

ProgressLine::~ProgressLine() {
  if (bar_) std::cerr << kEraseLine << std::flush;
}

Progress ProgressLine::callback() {
  if (!bar_) return nullptr;
  return [this](std::string_view activity, double share) {
    const std::string text = printable(activity).substr(0, room_for_text());
    std::cerr << kEraseLine;
    if (share < 0) {
      std::cerr << text << "..." << std::flush;
      return;
    }
    // At 100 the bar would end its line, and could not be erased.
    bar_->bar.set_option(option::PostfixText{text});
    bar_->bar.set_progress(static_cast<size_t>(std::min(share, 0.99) * 100));
  };
}

void clean_up_on_interrupt() {
  // A file-size limit is then an error from write(), like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction current{};
    const bool is_ignored = ::sigaction(signal, nullptr, &current) == 0 && current.sa_handler == SIG_IGN;
    if (!is_ignored) sigaddset(&signals, signal);
  }
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals] {
    int signal = 0;
    ::sigwait(&signals, &signal);
    abandon_unfinished_output();
    ::pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    std::raise(signal);
  }).detach();
}

}  // namespace cleave::cli
