// cleave._core: the public API for the Python package. Options arrive as the command line's words and reports leave as
// its JSON, so the two cannot drift apart.
#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <filesystem>

#include "arguments.h"
#include "array_caster.h"
#include "cleave/ops.h"
#include "cleave/session.h"
#include "cleave/version.h"
#include "os_string_caster.h"
#include "reports.h"

namespace cleave {
namespace {

namespace nb = nanobind;
using python::OsString;
using Words = std::vector<OsString>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

// Between steps of long work, lets Python's signal handlers raise.
void check_for_interrupt(std::string_view /*activity*/, double /*share*/) {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

// The system would take a NUL for the end of a path.
const std::string& text_of(const OsString& word) {
  if (word.bytes.find('\0') != std::string::npos) throw UsageError("a path or an option has a NUL character in it");
  return word.bytes;
}

cli::Arguments parse(const Words& given) {
  std::vector<std::string> words{"cleave"};
  for (const OsString& word : given) words.push_back(text_of(word));
  std::optional<cli::Arguments> arguments = cli::parse_arguments(words);
  if (!arguments) throw UsageError("help and version are no options here");
  arguments->compile.progress = arguments->bench.run.progress = check_for_interrupt;
  return *arguments;
}

std::string execute(const Words& words) {
  const cli::Arguments arguments = parse(words);
  const std::string& model = arguments.models.at(0);
  const RunOptions& run = arguments.bench.run;
  if (arguments.command == "compare")
    return cli::as_json(compare(model, arguments.models.at(1), run, arguments.tolerance));
  if (arguments.command == "split") return cli::as_json(split(model, arguments.split_options()));
  if (arguments.command == "bench") return cli::as_json(bench(arguments.models, arguments.bench));
  if (arguments.command == "inspect") return cli::as_json(std::vector{inspect(model, run.dims, run.source)});
  if (is_pipeline(model)) return cli::as_json(compile_pipeline(model, arguments.compile));
  return cli::as_json(compile(model, arguments.compile));
}

std::map<std::string, std::string> as_types(const std::vector<TensorInfo>& tensors) {
  std::map<std::string, std::string> types;
  for (const auto& [name, type] : tensors) types.emplace(name, type);
  return types;
}

// A message may quote a path or a name that is not UTF-8, which nanobind's own translator would choke on.
template <class Exception>
void translate_to(nb::handle type) {
  const auto translate = [](const std::exception_ptr& thrown, void* python_type) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Exception& failure) {
      const std::string text = failure.what();
      const nb::object message = nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
      if (message.is_valid()) PyErr_SetObject(static_cast<PyObject*>(python_type), message.ptr());
    }
  };
  nb::register_exception_translator(translate, type.ptr());
}

template <class Exception>
nb::object define_error(nb::module_& module, const char* name, nb::handle base) {
  nb::object type = nb::exception<Exception>(module, name, base);
  translate_to<Exception>(type);
  return type;
}

void define_errors(nb::module_& module) {
  // The last to be defined is tried first.
  const nb::object error = define_error<Error>(module, "Error", PyExc_Exception);
  define_error<UsageError>(module, "UsageError", error);
  define_error<MismatchError>(module, "MismatchError", error);
  define_error<InconclusiveError>(module, "InconclusiveError", error);
  define_error<InternalError>(module, "InternalError", PyExc_RuntimeError);
  translate_to<std::filesystem::filesystem_error>(error);
}

void define_session(nb::module_& module) {
  const auto open = [](Session* place, const Words& words) {
    const cli::Arguments arguments = parse(words);
    new (place) Session(arguments.models.at(0), arguments.bench.run);
  };
  const auto open_segment = [](Session* place, const Words& words, size_t segment) {
    const cli::Arguments arguments = parse(words);
    new (place) Session(arguments.models.at(0), segment, arguments.bench.run);
  };
  nb::class_<Session>(module, "Session")
      .def("__init__", open, WithoutGil())
      .def("__init__", open_segment, WithoutGil())
      .def("inputs", [](const Session& session) { return as_types(session.inputs()); })
      .def("outputs", [](const Session& session) { return as_types(session.outputs()); })
      .def("run", &Session::run, WithoutGil());
}

void define_manifest(nb::module_& module) {
  nb::class_<SegmentInfo>(module, "SegmentInfo")
      .def_ro("file", &SegmentInfo::file)
      .def_ro("device", &SegmentInfo::device)
      .def_ro("inputs", &SegmentInfo::inputs)
      .def_ro("outputs", &SegmentInfo::outputs)
      .def_ro("libraries", &SegmentInfo::libraries)
      .def_ro("once", &SegmentInfo::once);
  nb::class_<ManifestInfo>(module, "ManifestInfo")
      .def_prop_ro("inputs", [](const ManifestInfo& manifest) { return as_types(manifest.inputs); })
      .def_prop_ro("outputs", [](const ManifestInfo& manifest) { return as_types(manifest.outputs); })
      .def_ro("segments", &ManifestInfo::segments);
  module.def("inspect_manifest", [](const OsString& path) { return inspect_manifest(text_of(path)); }, WithoutGil());
}

void define_ops(nb::module_& module) {
  const auto interpolate = [](const Array& images, std::vector<int64_t> size, std::vector<double> scale_factor,
                              std::string mode, bool align_corners, bool antialias) {
    return ops::interpolate(images,
                            {std::move(size), std::move(scale_factor), std::move(mode), align_corners, antialias});
  };
  const auto stft = [](const Array& signal, int64_t n_fft, std::optional<int64_t> hop_length,
                       std::optional<Array> window,
                       bool center) { return ops::stft(signal, {n_fft, hop_length, std::move(window), center}); };
  const auto top_k = [](const Array& array, int64_t k, int64_t axis, bool largest) {
    const ops::TopK result = ops::top_k(array, k, axis, largest);
    return std::pair{result.values, result.indices};
  };
  module.def(
      "configure", [](std::string device, int threads) { ops::configure({std::move(device), threads}); }, WithoutGil());
  module.def("session_count", ops::session_count);
  module.def("op", ops::op, WithoutGil());
  module.def("interpolate", interpolate, WithoutGil());
  module.def("matmul", ops::matmul, WithoutGil());
  module.def("rfft", ops::rfft, nb::arg(), nb::arg().none(), nb::arg(), WithoutGil());
  module.def("stft", stft, nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), WithoutGil());
  module.def("top_k", top_k, WithoutGil());
  module.def("slice", ops::slice, WithoutGil());
}

void define_module(nb::module_& module) {
  // Results that are still alive when the interpreter ends are no leak.
  nb::set_leak_warnings(false);
  module.attr("version") = kVersion;
  module.def("execute", execute, WithoutGil());
  module.def(
      "copy_model", [](const OsString& from, const OsString& to) { copy_model(text_of(from), text_of(to)); },
      WithoutGil());
  const auto source_files = [](const Words& words) {
    const cli::Arguments arguments = parse(words);
    Words files;
    for (std::string& file : files_of(arguments.models.at(0), arguments.compile.source))
      files.push_back({std::move(file)});
    return files;
  };
  module.def("files_of", source_files, WithoutGil());
  module.def("kernels_path", kernels_path);
  define_errors(module);
  define_session(module);
  define_manifest(module);
  define_ops(module);
}

}  // namespace
}  // namespace cleave

NB_MODULE(_core, module) { cleave::define_module(module); }  // NOLINT: nanobind's own macro.
