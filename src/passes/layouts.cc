#include "passes/layouts.h"

#include <algorithm>
#include <cctype>

#include "base/strings.h"
#include "ops/ops.h"
#include "passes/edit_syntax.h"
#include "passes/preprocessing.h"

namespace cleave {
namespace {

std::vector<std::string> parse_axes(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (text.starts_with('[') && text.ends_with(']')) return parse_names(text.substr(1, text.size() - 2));
  std::vector<std::string> axes;
  for (const char letter : text) {
    if (std::isalpha(static_cast<unsigned char>(letter)) == 0 && letter != '?') {
      fail_usage("\"{}\" is not a layout such as nhwc, with a letter or ? for each axis", text);
    }
    axes.emplace_back(1, letter);
  }
  return axes;
}

LayoutEdit parse_layout(std::string text) {
  LayoutEdit edit;
  if (const size_t open = text.rfind('('); open != std::string::npos && text.ends_with(')')) {
    edit.name = text.substr(0, open);
    text = text.substr(open + 1, text.size() - open - 2);
  }
  const size_t arrow = text.find("->");
  edit.source = parse_axes(text.substr(0, arrow));
  if (arrow == std::string::npos) return edit;
  edit.target = parse_axes(text.substr(arrow + 2));
  if (!std::ranges::is_permutation(edit.source, edit.target))
    fail_usage("the layouts in \"{}\" have different axes", text);
  return edit;
}

// The permutation that turns the source layout into the target. Axes of one name keep their order.
Ints permutation_of(const LayoutEdit& edit, const Value& value) {
  if (!value.has_rank(std::ssize(edit.source))) {
    fail("\"{}\" is {}, so it cannot have the layout {}", edit.name, value.type(), join(edit.source, ""));
  }
  std::vector<std::string> left = edit.source;
  Ints perm;
  for (const std::string& word : edit.target) {
    const auto found = std::ranges::find(left, word);
    perm.push_back(found - left.begin());
    found->clear();
  }
  return perm;
}

void change_input(Graph& graph, size_t index, const LayoutEdit& edit) {
  Value& input = *graph.inputs()[index];
  const Ints perm = permutation_of(edit, input);
  if (std::ranges::is_sorted(perm)) return;
  graph.input_port(index) = {edit.name};
  Graph::set_type(input, {input.dtype(), pick(input.shape(), perm)});
  insert_after_input(input, [&](Builder& builder) {
    return builder.add(op::Transpose, {&input}, {{attr::kPerm, inverse_permutation(perm)}});
  });
}

void change_output(Graph& graph, size_t index, const LayoutEdit& edit) {
  Value* output = graph.outputs()[index];
  const Ints perm = permutation_of(edit, *output);
  if (std::ranges::is_sorted(perm)) return;
  graph.output_port(index) = {edit.name};
  Graph::set_input(graph.return_node(), index, GraphBuilder(graph).add(op::Transpose, {output}, {{attr::kPerm, perm}}));
}

}  // namespace

std::optional<int64_t> LayoutEdit::axis_of(std::string_view word) const {
  const auto found = std::ranges::find(source, word);
  return found != source.end() ? std::optional<int64_t>(found - source.begin()) : std::nullopt;
}

std::vector<LayoutEdit> parse_layouts(const std::vector<std::string>& lists) {
  std::vector<LayoutEdit> edits;
  for (const std::string& list : lists) {
    for (const std::string& piece : parse_names(list)) {
      LayoutEdit edit = parse_layout(piece);
      if (std::ranges::count(edits, edit.name, &LayoutEdit::name) > 0)
        fail_usage("--layout is given twice for \"{}\"", edit.name);
      edits.push_back(std::move(edit));
    }
  }
  return edits;
}

std::optional<int64_t> declared_axis(const Edits& edits, const Value& input, std::string_view word) {
  for (const LayoutEdit& edit : parse_layouts(edits.layouts)) {
    if ((edit.name.empty() || edit.name == input.label()) && input.has_rank(std::ssize(edit.source)))
      return edit.axis_of(word);
  }
  return std::nullopt;
}

void change_layouts(Graph& graph, const Edits& edits) {
  std::vector<std::string> names;
  for (const Port& port : graph.input_ports()) names.push_back(port.name);
  const size_t input_count = names.size();
  for (const Port& port : graph.output_ports()) names.push_back(port.name);
  for (LayoutEdit& edit : parse_layouts(edits.layouts)) {
    if (edit.name.empty() && input_count != 1)
      fail("the model has {} inputs, so --layout needs a name, as in x(nhwc)", input_count);
    if (edit.name.empty()) edit.name = names.front();
    const auto index = static_cast<size_t>(std::ranges::find(names, edit.name) - names.begin());
    if (index == names.size()) fail("the model has no input or output \"{}\"{}", edit.name, suggest(edit.name, names));
    if (index < input_count) {
      change_input(graph, index, edit);
    } else {
      change_output(graph, index - input_count, edit);
    }
  }
}

}  // namespace cleave
