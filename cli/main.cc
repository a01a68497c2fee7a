// The cleave program: parses, calls the library, prints, and turns exceptions into exit statuses.
#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <new>

#include "arguments.h"
#include "mo.h"
#include "printable.h"
#include "reports.h"
#include "terminal.h"

namespace cleave::cli {
namespace {

enum ExitStatus : uint8_t {
  kDone = 0,
  kBadInput = 1,
  kWrongUsage = 2,
  kOutputsDiffer = 3,
  kInconclusive = 4,
  kOurBug = 70
};

void print(const std::string& text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw Error("cannot write to standard output");
  }
}

void tell(const std::string& message) { std::fprintf(stderr, "cleave: %s\n", printable_lines(message).c_str()); }

// The plain report has the verdict in it. No other form may leave this one unsaid.
void warn_if_inconclusive(const Arguments& arguments, const Verification& verdict) {
  if (verdict.status == Verification::Status::kInconclusive && (arguments.quiet || arguments.json))
    tell("warning: verification was inconclusive: " + verdict.reason);
}

template <class Result>
void show(const Arguments& arguments, const Result& result) {
  print(arguments.json ? as_json(result) : as_text(result));
}

// The progress line is gone by the time this returns, so that the result starts on a clean line.
template <class Work>
auto with_progress(Arguments& arguments, const Work& work) {
  ProgressLine line(arguments.quiet);
  arguments.compile.progress = arguments.bench.run.progress = line.callback();
  return work();
}

ExitStatus show_reports(const Arguments& arguments, const std::vector<CompileReport>& reports, bool is_list) {
  const bool shows_all = arguments.json || !arguments.quiet;
  for (const CompileReport& report : reports) {
    for (const std::string& warning : report.warnings) tell("warning: " + warning);
    warn_if_inconclusive(arguments, report.verification);
    if (!shows_all) print(requested_details(report));
  }
  if (shows_all && is_list) show(arguments, reports);
  if (shows_all && !is_list) show(arguments, reports.front());
  return kDone;
}

ExitStatus compile_command(Arguments& arguments) {
  const std::string& model = arguments.models[0];
  const bool is_folder = is_pipeline(model);
  const std::vector<CompileReport> reports = with_progress(arguments, [&] {
    return is_folder ? compile_pipeline(model, arguments.compile) : std::vector{compile(model, arguments.compile)};
  });
  return show_reports(arguments, reports, is_folder);
}

ExitStatus mo_command(const Words& words) {
  if (std::ranges::count(words, "--help") + std::ranges::count(words, "-h") > 0) {
    print(mo_help());
    return kDone;
  }
  MoPlan plan = plan_mo(words);
  Arguments& arguments = plan.arguments;
  const std::string& model = arguments.models[0];
  const auto report_file = [&](const std::string& path) {
    if (!arguments.quiet) tell("wrote " + path);
  };
  for (const std::string& note : plan.notes) tell("note: " + note);
  if (!plan.tensorboard_folder.empty())
    report_file(write_tensorboard_graph(model, arguments.compile.source, plan.tensorboard_folder));
  if (plan.completes_config) {
    complete_collapse_config(model, arguments.compile.source);
    report_file(arguments.compile.source.collapse);
    return kDone;
  }
  if (!arguments.quiet) tell((plan.offload ? "apart from the split, this is: " : "this is: ") + plan.command_line);
  std::filesystem::create_directories(plan.output_folder);
  if (!plan.offload) return compile_command(arguments);
  show_reports(arguments,
               with_progress(arguments, [&] { return offload_to_tensorflow(model, *plan.offload, arguments.compile); }),
               true);
  report_file(arguments.compile.output);
  return kDone;
}

ExitStatus split_command(Arguments& arguments) {
  const SplitReport report =
      with_progress(arguments, [&] { return split(arguments.models[0], arguments.split_options()); });
  for (const std::string& warning : report.warnings) tell("warning: " + warning);
  warn_if_inconclusive(arguments, report.verification);
  if (arguments.json || !arguments.quiet) {
    show(arguments, report);
  } else {
    print(requested_details(report));
  }
  return kDone;
}

ExitStatus compare_command(Arguments& arguments) {
  const Verification verdict = with_progress(arguments, [&] {
    return compare(arguments.models[0], arguments.models[1], arguments.bench.run, arguments.tolerance);
  });
  if (arguments.json || !arguments.quiet) show(arguments, verdict);
  warn_if_inconclusive(arguments, verdict);
  if (verdict.status == Verification::Status::kInconclusive) return kInconclusive;
  return verdict.status == Verification::Status::kDiffers ? kOutputsDiffer : kDone;
}

ExitStatus execute(Arguments& arguments) {
  const std::string& command = arguments.command;
  const RunOptions& options = arguments.bench.run;
  if (command == "compile") return compile_command(arguments);
  if (command == "split") return split_command(arguments);
  if (command == "compare") return compare_command(arguments);
  if (command == "run") {
    const auto outputs = with_progress(arguments, [&] { return run(arguments.models[0], arguments.output, options); });
    if (arguments.json || !arguments.quiet) show(arguments, outputs);
  } else if (command == "bench") {
    show(arguments, with_progress(arguments, [&] { return bench(arguments.models, arguments.bench); }));
  } else if (command == "inspect") {
    std::vector<ModelInfo> models;
    for (const std::string& model : arguments.models) models.push_back(inspect(model, options.dims, options.source));
    show(arguments, models);
  } else if (arguments.only_kernels) {
    print(kernels_path() + "\n");
  } else if (arguments.only_rules) {
    show(arguments, rules());
  } else {
    show(arguments, system_info());
  }
  return kDone;
}

ExitStatus report(ExitStatus status, const std::string& message) {
  tell(message);
  return status;
}

ExitStatus run_program(int count, char** words) {
  try {
    clean_up_on_interrupt();
    if (count > 1 && std::string_view(words[1]) == "mo") return mo_command({words + 2, words + count});
    std::optional<Arguments> arguments = parse_arguments({words, words + count});
    return arguments ? execute(*arguments) : kDone;
  } catch (const UsageError& error) {
    return report(kWrongUsage, std::string(error.what()) + "\nSee `cleave --help`, or `cleave COMMAND --help`.");
  } catch (const MismatchError& error) {
    return report(kOutputsDiffer, error.what());
  } catch (const InconclusiveError& error) {
    return report(kInconclusive, error.what());
  } catch (const Error& error) {
    return report(kBadInput, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    return report(kBadInput, error.what());
  } catch (const std::bad_alloc&) {
    return report(kBadInput, "out of memory");
  } catch (const std::exception& error) {
    return report(kOurBug,
                  std::string("internal error: ") + error.what() + "\nThis is a bug in cleave; please report it.");
  }
}

}  // namespace
}  // namespace cleave::cli

int main(int count, char** words) { return cleave::cli::run_program(count, words); }
