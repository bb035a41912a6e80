#include "storage/remote/http/plumbing.h"

#include <algorithm>

#include "base/error.h"
#include "storage/remote/http/network.h"

namespace ckpt::http {
namespace {

// A page of a listing has some ten thousand.
constexpr std::size_t kMostXmlElements = 200'000;
constexpr std::size_t kDeepestXml = 32;

class XmlBuilder final : public XmlListener {
 public:
  bool open(std::string_view name) noexcept override {
    if (++count_ > kMostXmlElements || open_.size() > kDeepestXml) return false;
    open_.emplace_back().name = name.substr(name.rfind(':') + 1);
    return true;
  }

  void add_text(std::string_view text) noexcept override { open_.back().text += text; }

  void close() noexcept override {
    XmlElement closed = std::move(open_.back());
    open_.pop_back();
    open_.back().children.push_back(std::move(closed));
  }

  XmlElement take_root() { return std::move(open_.front().children.front()); }

 private:
  std::vector<XmlElement> open_{1};  // The first stands for the document.
  std::size_t count_ = 0;
};

std::string require_digest(std::string digest) {
  if (digest.empty())
    fail(ErrorKind::io, "OpenSSL cannot compute SHA-256; check its configuration");
  return digest;
}

}  // namespace

std::string sha256(std::string_view bytes) {
  return require_digest(network().sha256(bytes));
}

std::string hmac_sha256(std::string_view key, std::string_view bytes) {
  return require_digest(network().hmac_sha256(key, bytes));
}

std::string base64(std::string_view bytes) {
  return network().base64(bytes);
}

std::string percent_encoded(std::string_view text) {
  return network().escape(std::string(text));
}

std::string percent_decoded(std::string_view text) {
  return network().unescape(std::string(text));
}

std::optional<WallTime> parse_date(std::string_view text) {
  if (text.empty()) return std::nullopt;
  const std::int64_t seconds = network().parse_date(std::string(text));
  if (seconds < 0) return std::nullopt;
  return WallTime(std::chrono::seconds(seconds));
}

const XmlElement* XmlElement::child(std::string_view child_name) const {
  const auto found = std::ranges::find(children, child_name, &XmlElement::name);
  return found != children.end() ? &*found : nullptr;
}

std::string_view XmlElement::text_of(std::string_view child_name) const {
  const XmlElement* found = child(child_name);
  return found != nullptr ? std::string_view(found->text) : std::string_view();
}

std::optional<XmlElement> parse_xml(std::string_view text) {
  const std::size_t start = text.find_first_not_of(" \t\r\n");
  XmlBuilder builder;
  if (start == std::string_view::npos || !network().parse_xml(text.substr(start), builder))
    return std::nullopt;
  return builder.take_root();
}

}  // namespace ckpt::http
