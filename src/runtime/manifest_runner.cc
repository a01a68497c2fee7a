#include "runtime/manifest_runner.h"

#include <algorithm>
#include <chrono>
#include <mutex>
#include <ranges>
#include <set>

#include "base/output.h"
#include "partition/manifest.h"
#include "runtime/engine.h"
#include "runtime/plugins.h"
#include "runtime/profile.h"

namespace cleave {
namespace {

struct Step {
  ManifestSegment segment;
  RuntimeSession session;
  // The tensors that nothing reads after it.
  std::vector<std::string> expiring;
  // For a segment that runs once.
  std::optional<Feed> last_inputs;
  std::vector<Tensor> last_outputs;
  double milliseconds = 0;
};

class Runner final : public Engine {
 public:
  Runner(const std::string& path, const SessionOptions& options)
      : manifest_(read_manifest(path)), profile_path_(options.profile_prefix + ".json") {
    if (!options.device.is_cpu()) {
      fail_usage("a manifest names its own devices; replace one as in --device cpu={}", options.device.name);
    }
    for (const ManifestSegment& segment : manifest_.segments) {
      steps_.push_back({segment, open_segment(folder_of(path), manifest_, segment, options)});
    }
    std::set<std::string> is_needed(manifest_.graph_outputs.begin(), manifest_.graph_outputs.end());
    for (Step& step : std::views::reverse(steps_)) {
      for (const auto* names : {&step.segment.inputs, &step.segment.outputs}) {
        std::ranges::copy_if(*names, std::back_inserter(step.expiring),
                             [&](const std::string& name) { return is_needed.insert(name).second; });
      }
    }
  }

  const std::vector<std::string>& output_names() const override { return manifest_.graph_outputs; }

  std::vector<Output> run(const Feed& feed) override {
    Feed pool = feed;
    for (Step& step : steps_) {
      const std::vector<Tensor> results = results_of(step, select(pool, step.segment.inputs));
      for (size_t i = 0; i < results.size(); ++i) {
        const std::string& name = step.session.output_names()[i];
        if (std::ranges::count(step.segment.outputs, name) > 0) pool.insert_or_assign(name, results[i]);
      }
      for (const std::string& name : step.expiring) pool.erase(name);
    }
    const Feed found = select(pool, output_names());
    std::vector<Output> outputs;
    for (const std::string& name : output_names()) outputs.push_back({{name, own_copy_if_kept(name, found.at(name))}});
    return outputs;
  }

  std::function<void()> bind(const Feed& feed) override {
    return [this, feed] { run(feed); };
  }

  // Each segment stands in the place of an operator.
  std::string finish_profile() override {
    const std::scoped_lock lock(mutex_);
    std::vector<std::pair<std::string, double>> times;
    for (const Step& step : steps_) times.emplace_back(step.segment.model.file, step.milliseconds);
    write_trace(times, profile_path_);
    return profile_path_;
  }

 private:
  static Feed select(const Feed& pool, const std::vector<std::string>& names) {
    Feed chosen;
    for (const std::string& name : names) {
      const auto found = pool.find(name);
      if (found == pool.end()) fail("nothing has given the tensor \"{}\"", name);
      chosen.insert(*found);
    }
    return chosen;
  }

  static Tensor own_copy(const Tensor& tensor) {
    if (tensor.dtype() == DType::kString) return tensor;
    return {tensor.dtype(), tensor.shape(), Bytes::copy_of(tensor.bytes().data(), tensor.byte_size())};
  }

  // The caller may write to a result, so it must not be one that a later run would reuse, nor one of their own inputs.
  Tensor own_copy_if_kept(const std::string& name, const Tensor& tensor) const {
    const auto gives_afresh = [&](const Step& step) {
      return !step.segment.once && std::ranges::count(step.segment.outputs, name) > 0;
    };
    return std::ranges::any_of(steps_, gives_afresh) ? tensor : own_copy(tensor);
  }

  std::vector<Tensor> results_of(Step& step, Feed inputs) {
    const auto start = std::chrono::steady_clock::now();
    std::unique_lock lock(mutex_);
    if (step.segment.once && step.last_inputs == inputs) {
      step.milliseconds = 0;
      return step.last_outputs;
    }
    lock.unlock();
    std::vector<Tensor> results = step.session.run(inputs);
    lock.lock();
    step.milliseconds = std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
    if (!step.segment.once) return results;
    // The caller may change an input's memory in place.
    for (auto& [name, tensor] : inputs) {
      if (std::ranges::count(manifest_.graph_inputs, name) > 0) tensor = own_copy(tensor);
    }
    step.last_inputs = std::move(inputs);
    return step.last_outputs = std::move(results);
  }

  Manifest manifest_;
  std::string profile_path_;
  std::vector<Step> steps_;
  std::mutex mutex_;
};

}  // namespace

RuntimeSession open_segment(const std::string& folder, const Manifest& manifest, const ManifestSegment& segment,
                            SessionOptions options) {
  const bool is_replaced = options.substitutes && options.substitutes->contains(segment.device);
  const std::string device = is_replaced ? options.substitutes->at(segment.device) : segment.device;
  options.shares_outputs = true;
  options.shares_arena = !options.frugal;
  options.profile_prefix.clear();
  if (const auto& target = manifest.target) options.htp = {target->soc_model, target->htp_arch, target->vtcm_mb};
  try {
    options.device = Device::parse(device, options.providers);
    if (!plugin_for(options)) require_device(options.device);
  } catch (const Error& error) {
    fail("{} needs the device {}: {}\nGive another with --device {}=cpu", segment.model.file, device, error.what(),
         segment.device);
  }
  std::string path = checked_path(folder, segment.model);
  if (segment.data) checked_path(folder, *segment.data);
  if (segment.context && options.device.is(Device::Kind::kHtp)) path = checked_path(folder, *segment.context);
  try {
    return RuntimeSession::open_file(path, options);
  } catch (const Error& error) {
    fail("cannot load {} on {}: {}", path, device, error.what());
  }
}

RuntimeSession open_manifest(const std::string& path, const SessionOptions& options) {
  return RuntimeSession(std::make_shared<Runner>(path, options));
}

}  // namespace cleave
