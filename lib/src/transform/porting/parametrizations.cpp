// weight_norm and spectral_norm. Torch has two sets of names for each, and Paddle has the older.
#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "model/dtype.h"
#include "sources/views.h"
#include "transform/porting/plan.h"

namespace ckpt {
namespace {

constexpr std::size_t kNoAxis = SIZE_MAX;

struct TwoSpellings {
  std::string_view older;  // After the weight's name.
  std::string_view newer;  // After "parametrizations.weight."
};

constexpr std::array<TwoSpellings, 2> kWeightNorm = {{{"_g", "original0"}, {"_v", "original1"}}};
constexpr std::array<TwoSpellings, 3> kSpectralNorm = {
    {{"_orig", "original"}, {"_u", "0._u"}, {"_v", "0._v"}}};

std::string newer_layer(std::string_view weight) {
  return fmt::format("{}parametrizations.{}.", layer_of(weight), last_part(weight));
}

// Torch keeps the gain with the direction's rank, or as a scalar if it is for the whole tensor.
bool is_torchs_gain(const Shape& gain, const Shape& direction) {
  if (gain.empty()) return true;
  if (gain.size() != direction.size()) return false;
  std::size_t longer = 0;
  for (std::size_t axis = 0; axis < gain.size(); ++axis) {
    if (gain[axis] != 1 && (gain[axis] != direction[axis] || ++longer > 1)) return false;
  }
  return true;
}

// If `first` is the first tensor of the set, and the others are there.
void respell(PortPlan& plan, const Fate& first, std::span<const TwoSpellings> set) {
  const std::string_view suffix = plan.to_paddle ? set[0].newer : set[0].older;
  if (plan.to_paddle ? first.field() != suffix : !first.name.ends_with(suffix)) return;
  const std::string stem = without_suffix(first.name, suffix);
  const std::string there = without_suffix(first.target, suffix);
  if (plan.to_paddle && (own_name_of(parent_layer(stem)) != "parametrizations" ||
                         plan.own.names_in(stem).size() != set.size()))
    return;
  const std::string ported =
      plan.to_paddle ? parent_layer(parent_layer(there)) + own_name_of(there) : newer_layer(there);
  std::vector<std::pair<Fate*, std::string>> renames;
  renames.reserve(set.size());
  for (const auto& [older, newer] : set) {
    Fate* fate = plan.find(stem + std::string(plan.to_paddle ? newer : older));
    std::string name = ported + std::string(plan.to_paddle ? older : newer);
    // Torch's older names need no reference: its newer weight_norm loads them too.
    if (fate == nullptr || !(plan.to_paddle ? plan.is_wanted(name) : plan.reference.has(name)))
      return;
    renames.emplace_back(fate, std::move(name));
  }
  if (plan.to_paddle && set.size() == kWeightNorm.size() &&
      !is_torchs_gain(first.shape(), renames[1].first->shape()))
    return;
  for (auto& [fate, name] : renames) fate->target = std::move(name);
}

// Paddle's gain is a vector, so its shape does not tell two axes of one length apart. But until it
// is trained, it holds the direction's norms along its axis.
bool starts_as_norms(const Tensor& gain, const Tensor& direction, std::size_t axis) {
  constexpr std::int64_t kMostCompared = 32;
  const double tolerance = item_size(gain.dtype) > 2 ? 1e-4 : 1e-2;
  for (std::int64_t i = 0; i < std::min(kMostCompared, gain.shape[0]); ++i) {
    const double norm = norms_of(slice_along(direction, axis, i, 1)).euclidean;
    if (!(std::abs(norms_of(slice_along(gain, 0, i, 1)).largest - norm) < tolerance * norm))
      return false;
  }
  return true;
}

// The axes of Paddle's direction that its gain may be for.
std::vector<std::size_t> possible_axes(const TensorNode& gain, const TensorNode& direction) {
  std::vector<std::size_t> axes;
  for (std::size_t axis = 0; axis < direction.view.shape.size(); ++axis) {
    if (gain.view.shape == Shape{direction.view.shape[axis]}) axes.push_back(axis);
  }
  if (axes.size() < 2 || !holds_floats(gain) || !holds_floats(direction)) return axes;
  std::vector<std::size_t> shown = axes;
  std::erase_if(
      shown, [&](std::size_t axis) { return !starts_as_norms(gain.view, direction.view, axis); });
  return shown.empty() ? axes : shown;
}

class GainPlanner {
 public:
  GainPlanner(const PortPlan& plan, Fate& gain, const Fate& direction)
      : plan_(plan), gain_(gain), direction_(direction) {}

  void run() {
    const TensorNode* wanted = plan_.reference.find(gain_.target);
    const TensorNode* paddles = plan_.to_paddle ? wanted : gain_.node;
    const TensorNode* torchs = plan_.to_paddle ? gain_.node : wanted;
    const TensorNode* paddles_direction =
        plan_.to_paddle ? plan_.reference.find(direction_.target) : direction_.node;
    std::vector<std::size_t> axes;
    if (paddles != nullptr && paddles_direction != nullptr)
      axes = possible_axes(*paddles, *paddles_direction);
    const std::size_t needed = torchs == nullptr ? kNoAxis : axis_in_paddle(torchs->view.shape);
    if (needed != kNoAxis && !axes.empty() && std::ranges::find(axes, needed) == axes.end()) {
      fail_usage(
          "{}: Paddle's weight_norm with dim={} does not compute what torch's does with dim={}{}",
          quote(gain_.name), axes[0], across(needed),
          direction_.is_transposed() ? ", since the weight is transposed" : "",
          advice(fmt::format("build the Paddle model with dim={}, or the torch model with "
                             "dim={}",
                             needed, across(axes[0]))));
    }
    const bool is_default_in_torch = needed == 1 || (torchs == nullptr && !axes.empty());
    const bool is_sure = axes == std::vector<std::size_t>{1};
    if (direction_.is_transposed() && is_default_in_torch && !is_sure) {
      gain_.doubt = {
          "a Linear under torch's weight_norm computes the same in Paddle only if that model says "
          "dim=1, which is not its default"};
    } else if (direction_.is_transposed() && needed == 0 && axes.size() > 1) {
      gain_.doubt = {"torch's weight_norm has dim=1 here, so Paddle's must have dim=0"};
    }
    const Shape shape = ported_shape(wanted, axes);
    if (shape != gain_.shape() && element_count(shape) == element_count(gain_.shape()))
      gain_.new_shape = shape;
  }

 private:
  // The same axis in the other framework.
  std::size_t across(std::size_t axis) const {
    return direction_.is_transposed() ? 1 - axis : axis;
  }

  // `kNoAxis` if torch's gain is a single number.
  std::size_t axis_in_paddle(const Shape& gain) const {
    const auto axis = std::ranges::find_if(gain, [](std::int64_t size) { return size != 1; });
    if (axis == gain.end() || gain.size() != direction_.shape().size()) return kNoAxis;
    return across(static_cast<std::size_t>(axis - gain.begin()));
  }

  Shape ported_shape(const TensorNode* wanted, const std::vector<std::size_t>& axes) const {
    const auto count = static_cast<std::int64_t>(element_count(gain_.shape()));
    if (wanted != nullptr) return wanted->view.shape;
    if (plan_.to_paddle) return gain_.shape().empty() ? Shape{} : Shape{count};
    if (axes.empty()) return gain_.shape();
    // Torch's default is its first axis.
    Shape shape(direction_.shape().size(), 1);
    shape[std::min(across(axes.front()), across(axes.back()))] = count;
    return shape;
  }

  const PortPlan& plan_;
  Fate& gain_;
  const Fate& direction_;
};

// Null unless it is the gain of a weight_norm.
const Fate* direction_of(PortPlan& plan, const Fate& gain) {
  if (!gain.is_entry || gain.node->layout != Layout::dense) return nullptr;
  if (gain.field() == "original0" && gain.target.ends_with("_g"))
    return plan.find(gain.layer() + "original1");
  if (!gain.name.ends_with("_g") || gain.field().find("weight") == std::string_view::npos)
    return nullptr;
  const Fate* direction = plan.find(without_suffix(gain.name, "_g") + "_v");
  const bool fits = direction != nullptr &&
                    (gain.shape().size() == 1 || is_torchs_gain(gain.shape(), direction->shape()));
  return fits ? direction : nullptr;
}

}  // namespace

void plan_parametrizations(PortPlan& plan) {
  for (Fate& fate : plan.fates) {
    respell(plan, fate, kWeightNorm);
    respell(plan, fate, kSpectralNorm);
    if (fate.shape().size() == 2 && direction_of(plan, fate) != nullptr)
      fate.orientation = {false, "it is the gain of a weight_norm"};
  }
}

void plan_gains(PortPlan& plan) {
  for (Fate& fate : plan.fates) {
    if (const Fate* direction = direction_of(plan, fate)) GainPlanner(plan, fate, *direction).run();
  }
}

}  // namespace ckpt
