#include "codecs/pickle_reader.h"

#include <array>
#include <bit>
#include <optional>
#include <unordered_map>
#include <utility>

#include "base/big_integer.h"
#include "base/limits.h"
#include "base/text.h"
#include "codecs/cursor.h"
#include "codecs/joblib/arrays.h"
#include "codecs/pickle_opcodes.h"
#include "codecs/pickle_text.h"
#include "model/expect.h"

namespace ckpt {
namespace {

// Longer payloads stay in the file: most are tensor data.
constexpr std::uint64_t kLongestEagerPayload = 256;

/// Indexes are nearly always consecutive, but a file may use any.
class Memo {
 public:
  std::uint64_t size() const { return count_; }

  void put(std::uint64_t index, Value value) {
    if (index >= dense_.size() && index <= dense_.size() + 16 && sparse_.empty()) {
      dense_.resize(index + 1);
    }
    Value& slot = index < dense_.size() ? dense_[index] : sparse_[index];
    if (slot == kAbsent) ++count_;
    slot = value;
  }

  void forget(std::uint64_t index) {
    if (index < dense_.size()) dense_[index] = kAbsent;
    sparse_.erase(index);
  }

  Value get(std::uint64_t index) const {
    if (index < dense_.size() && dense_[index] != kAbsent) return dense_[index];
    const auto found = sparse_.find(index);
    if (found == sparse_.end()) fail_damaged("memo entry {} is used before it is made", index);
    return found->second;
  }

 private:
  std::vector<Value> dense_;
  std::unordered_map<std::uint64_t, Value> sparse_;
  std::uint64_t count_ = 0;
};

class Machine {
 public:
  Machine(Graph& graph, const SourcePtr& source, std::uint64_t offset, CallShortcut shortcut)
      : graph_(graph), source_(source), in_(source, offset), shortcut_(shortcut) {}

  Pickle run() {
    std::uint64_t start = 0;
    try {
      while (true) {
        start = in_.position();
        const Op op = in_.number<Op>();
        if (op == Op::stop) break;
        step(op);
        if (std::max<std::uint64_t>(stack_.size() + marks_.size(), memo_.size()) > limits::kNodes)
          fail(ErrorKind::limit, "there are more than {} values", limits::kNodes);
      }
      result_.root = pop();
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::damaged || error.code() == ErrorCode::truncated) throw;
      fail_damaged("bad pickle at byte {}: {}", start, cause_of(error));
    }
    result_.discarded_calls += stack_.size();
    result_.end = in_.position();
    return result_;
  }

 private:
  void step(Op op) {
    if (const Value value = read_value(op); value != kAbsent) {
      fresh_ = {op == Op::tuple || op == Op::tuple2 ? value : kAbsent, {}};
      return stack_.push_back(value);
    }
    if (op != Op::frame && op != Op::put && op != Op::binput && op != Op::long_binput &&
        op != Op::memoize)
      fresh_ = {};
    switch (op) {
      case Op::proto: return declare_protocol(in_.number<std::uint8_t>());
      case Op::frame: return check_frame(in_.number<std::uint64_t>());
      case Op::mark: return marks_.push_back(stack_.size());
      case Op::pop: return pop_one();
      case Op::pop_mark: return discard(pop_to_mark());
      case Op::put: return memoize(index_from_line());
      case Op::binput: return memoize(in_.number<std::uint8_t>());
      case Op::long_binput: return memoize(in_.number<std::uint32_t>());
      case Op::memoize: return memoize(memo_.size());
      case Op::append: return extend(pop_some(1), Kind::list);
      case Op::appends: return extend(pop_to_mark(), Kind::list);
      case Op::additems: return extend(pop_to_mark(), Kind::set);
      case Op::setitem: return extend(pop_some(2), Kind::dict);
      case Op::setitems: return extend(pairs(pop_to_mark()), Kind::dict);
      case Op::build: return build(pop());
      case Op::readonly_buffer: return;
      case Op::next_buffer:
        fail_unsupported(
            "the pickle keeps its data in out-of-band buffers, which are not in the file");
      default: fail_damaged("0x{:02x} is not an opcode", static_cast<unsigned>(op));
    }
  }

  // The value that `op` pushes, if it is one of those that do.
  Value read_value(Op op) {
    switch (op) {
      case Op::none: return graph_.add_none();
      case Op::newtrue: return graph_.add_bool(true);
      case Op::newfalse: return graph_.add_bool(false);
      case Op::binint: return graph_.add_integer(in_.number<std::int32_t>());
      case Op::binint1: return graph_.add_integer(in_.number<std::uint8_t>());
      case Op::binint2: return graph_.add_integer(in_.number<std::uint16_t>());
      case Op::long1: return graph_.add_big_integer(in_.take(in_.number<std::uint8_t>()));
      case Op::long4: return graph_.add_big_integer(in_.take(in_.number<std::uint32_t>()));
      case Op::int_text:
      case Op::long_text: return integer_from(in_.line(), op);
      case Op::float_text: return graph_.add_real(parse_python_float(in_.line()));
      case Op::binfloat:
        return graph_.add_real(
            std::bit_cast<double>(__builtin_bswap64(in_.number<std::uint64_t>())));

      case Op::string: return graph_.add_text(unescape_string_literal(trim(in_.line())));
      case Op::short_binstring: return python2_string(in_.number<std::uint8_t>());
      case Op::binstring: return python2_string(in_.number<std::uint32_t>());
      case Op::unicode: return graph_.add_string(unescape_raw_unicode(in_.line()));
      case Op::short_binunicode: return string(in_.number<std::uint8_t>());
      case Op::binunicode: return string(in_.number<std::uint32_t>());
      case Op::binunicode8: return string(in_.number<std::uint64_t>());
      case Op::short_binbytes: return bytes(in_.number<std::uint8_t>());
      case Op::binbytes: return bytes(in_.number<std::uint32_t>());
      case Op::binbytes8: return bytes(in_.number<std::uint64_t>());
      case Op::bytearray8: return bytearray(in_.number<std::uint64_t>());

      case Op::empty_list: return graph_.add_container(Kind::list);
      case Op::empty_tuple: return graph_.add_container(Kind::tuple);
      case Op::empty_dict: return graph_.add_container(Kind::dict);
      case Op::empty_set: return graph_.add_container(Kind::set);
      case Op::list: return graph_.add_container(Kind::list, pop_to_mark());
      case Op::tuple: return graph_.add_container(Kind::tuple, pop_to_mark());
      case Op::tuple1: return graph_.add_container(Kind::tuple, pop_some(1));
      case Op::tuple2: return graph_.add_container(Kind::tuple, pop_some(2));
      case Op::tuple3: return graph_.add_container(Kind::tuple, pop_some(3));
      case Op::dict: return graph_.add_container(Kind::dict, pairs(pop_to_mark()));
      case Op::frozenset: return graph_.add_container(Kind::set, pop_to_mark(), Flavor::frozen);

      case Op::dup: return top();
      case Op::get: return memo_.get(index_from_line());
      case Op::binget: return memo_.get(in_.number<std::uint8_t>());
      case Op::long_binget: return memo_.get(in_.number<std::uint32_t>());

      case Op::global: return symbol_from_lines();
      case Op::stack_global: return symbol_from_stack();
      case Op::ext1: return extension(in_.number<std::uint8_t>());
      case Op::ext2: return extension(in_.number<std::uint16_t>());
      case Op::ext4: return extension(in_.number<std::uint32_t>());
      case Op::reduce: return call(Flavor::reduce);
      case Op::newobj: return call(Flavor::new_object);
      case Op::newobj_ex: return call_with_keywords();
      case Op::inst: return instance(symbol_from_lines(), pop_to_mark());
      case Op::obj: return instance_from_stack(pop_to_mark());
      case Op::persid: return persistent(graph_.add_text(in_.line()));
      case Op::binpersid: return persistent(pop());
      default: return kAbsent;
    }
  }

  void memoize(std::uint64_t index) {
    memo_.put(index, top());
    if (std::exchange(fresh_.memo_index, index)) fresh_ = {};
  }

  void declare_protocol(int protocol) {
    if (protocol > 5) fail_unsupported("pickle protocol {} is newer than 5", protocol);
    result_.protocol = protocol;
  }

  void check_frame(std::uint64_t size) const {
    if (size <= in_.remaining()) return;
    fail_truncated("{} bytes are needed at byte {}, but the data ends at byte {}", size,
                   in_.position(), in_.position() + in_.remaining());
  }

  std::size_t available() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  Value top() const {
    if (available() == 0) fail_damaged("the stack is empty");
    return stack_.back();
  }

  Value pop() { return pop_some(1)[0]; }

  // The view lasts until the next pop.
  std::span<const Value> pop_some(std::size_t count) {
    if (available() < count) fail_damaged("the stack is empty");
    popped_.assign(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return popped_;
  }

  std::span<const Value> pop_to_mark() {
    if (marks_.empty()) fail_damaged("there is no mark on the stack");
    pop_some(available());
    marks_.pop_back();
    return popped_;
  }

  void pop_one() { discard(available() == 0 ? pop_to_mark() : pop_some(1)); }

  void discard(std::span<const Value> values) {
    // Older objects are popped only as a step in writing a cycle, and come back from the memo.
    const auto newest = static_cast<Value>(graph_.size() - 1);
    if (graph_.is(newest, Kind::object) && !values.empty() && values.back() == newest) {
      ++result_.discarded_calls;
    }
  }

  static std::span<const Value> pairs(std::span<const Value> items) {
    if (items.size() % 2 != 0) fail_damaged("a key has no value");
    return items;
  }

  std::uint64_t index_from_line() {
    const auto index = parse_integer(trim(in_.line()));
    if (!index || *index < 0) fail_damaged("a memo index is not a number");
    return static_cast<std::uint64_t>(*index);
  }

  Value integer_from(const std::string& line, Op op) {
    std::string_view text = trim(line);
    if (op == Op::int_text && (text == "00" || text == "01")) return graph_.add_bool(text == "01");
    if (text.ends_with('L')) text.remove_suffix(1);
    const auto number = big_integer_from_decimal(text);
    if (!number) fail_damaged("{} is not an integer", quote(line));
    return graph_.add_big_integer(*number);
  }

  Value python2_string(std::uint64_t size) {
    if (size <= kLongestEagerPayload) return graph_.add_text(in_.take(size));
    return graph_.add_lazy(Kind::bytes, Flavor::lazy_python2, in_.skip(size));
  }

  Value string(std::uint64_t size) {
    if (size > kLongestEagerPayload)
      return graph_.add_lazy(Kind::string, Flavor::lazy, in_.skip(size));
    const std::string_view text = in_.take(size);
    if (!is_utf8(text, Surrogates::allow)) fail_damaged("a string is not UTF-8");
    return graph_.add_string(text);
  }

  Value bytes(std::uint64_t size) {
    if (size > kLongestEagerPayload)
      return graph_.add_lazy(Kind::bytes, Flavor::lazy, in_.skip(size));
    return graph_.add_bytes(in_.take(size));
  }

  // As older protocols spell it, since the bytes may be lazy.
  Value bytearray(std::uint64_t size) {
    const std::array arguments = {bytes(size)};
    if (bytearray_class_ == kAbsent) bytearray_class_ = graph_.add_symbol("builtins", "bytearray");
    return graph_.add_object(Flavor::reduce, bytearray_class_,
                             graph_.add_container(Kind::tuple, arguments));
  }

  Value symbol(std::string module, std::string name) {
    if (module.find("joblib.numpy_pickle") != module.npos && name.ends_with("NDArrayWrapper")) {
      fail_unsupported(
          "this is a dump of joblib 0.9 or earlier, whose arrays lie in other files; load it with "
          "joblib and dump it again");
    }
    if (!is_utf8(module) || !is_utf8(name)) fail_damaged("a class name is not UTF-8");
    modernize_global(module, name);
    return graph_.add_symbol(module, name);
  }

  Value symbol_from_lines() {
    std::string module = in_.line();
    return symbol(std::move(module), in_.line());
  }

  Value symbol_from_stack() {
    const auto text = [&](Value value) {
      if (!graph_.is_lazy(value)) return std::string(expect_string(graph_, value, "a class name"));
      return read_string(*graph_.lazy_source(value), 0, graph_.lazy_source(value)->size());
    };
    const std::span<const Value> parts = pop_some(2);
    return symbol(text(parts[0]), text(parts[1]));
  }

  Value extension(std::uint32_t code) {
    return graph_.add_symbol(kExtensionModule, std::to_string(code));
  }

  Value call(Flavor flavor) {
    const std::span<const Value> parts = pop_some(2);
    if (!graph_.is(parts[0], Kind::symbol) && !graph_.is(parts[0], Kind::object)) {
      fail_damaged("something that is no class or function is called");
    }
    if (!graph_.is(parts[1], Kind::tuple)) fail_damaged("a call's arguments are not a tuple");
    if (shortcut_ != nullptr && flavor == Flavor::reduce && parts[1] == fresh_.tuple &&
        shortcut_(graph_, parts[0], graph_.items(parts[1])) != kAbsent) {
      // No pickler refers to a call's own arguments again; a file that does is refused.
      if (fresh_.memo_index) memo_.forget(*fresh_.memo_index);
      graph_.replace_with_newest(parts[1]);
      return parts[1];
    }
    return graph_.add_object(flavor, parts[0], parts[1]);
  }

  Value call_with_keywords() {
    const Value keywords = expect_dict(graph_, pop(), "a call's keywords");
    const Value object = call(Flavor::new_object);
    graph_.set_part(object, Part::keywords, keywords);
    return object;
  }

  Value instance(Value type, std::span<const Value> arguments) {
    return graph_.add_object(Flavor::instance, type, graph_.add_container(Kind::tuple, arguments));
  }

  Value instance_from_stack(std::span<const Value> parts) {
    if (parts.empty()) fail_damaged("an instance has no class");
    return instance(parts[0], parts.subspan(1));
  }

  Value persistent(Value id) {
    const std::array arguments = {id};
    return graph_.add_object(Flavor::persistent, kAbsent,
                             graph_.add_container(Kind::tuple, arguments));
  }

  void extend(std::span<const Value> items, Kind kind) {
    Value target = top();
    if (graph_.is(target, Kind::object) && kind != Kind::set) {
      if (items.empty()) return;
      const Part part = kind == Kind::list ? Part::list_items : Part::dict_items;
      if (graph_.part(target, part) == kAbsent)
        graph_.set_part(target, part, graph_.add_container(kind));
      target = graph_.part(target, part);
    }
    if (!graph_.is(target, kind)) fail_damaged("items are added to a value that takes none");
    for (const Value item : items) graph_.append(target, item);
  }

  void build(Value state) {
    const Value target = top();
    if (!graph_.is(target, Kind::object)) fail_damaged("state is given to a value that takes none");
    if (graph_.part(target, Part::state) != kAbsent) fail_damaged("an object is given state twice");
    graph_.set_part(target, Part::state, state);
    if (is_joblib_wrapper(graph_, target)) graph_.replace(target, array_after(target));
  }

  Value array_after(Value wrapper) {
    if (is_inner_) fail_damaged("a joblib array lies inside another");
    JoblibArray place{.begin = in_.position()};
    Value array = read_joblib_array(graph_, wrapper, in_);
    place.is_pickle = array == kAbsent;
    if (place.is_pickle) {
      Machine inner(graph_, source_, place.begin, shortcut_);
      inner.is_inner_ = true;
      const Pickle pickle = inner.run();
      array = pickle.root;
      if (!graph_.is(array, Kind::object) || graph_.part(array, Part::state) == kAbsent)
        fail_damaged("a joblib array of objects is not an array");
      result_.discarded_calls += pickle.discarded_calls;
      in_.skip(pickle.end - place.begin);
    }
    place.end = in_.position();
    result_.joblib_arrays.push_back(place);
    return array;
  }

  /// The tuple that was just made, while nothing but the stack and one memo entry refers to it.
  struct FreshTuple {
    Value tuple = kAbsent;
    std::optional<std::uint64_t> memo_index;
  };

  Graph& graph_;
  SourcePtr source_;
  Cursor in_;
  CallShortcut shortcut_;
  bool is_inner_ = false;  // It reads an array of objects inside a joblib dump.
  FreshTuple fresh_;
  Memo memo_;
  std::vector<Value> stack_;
  std::vector<std::size_t> marks_;
  std::vector<Value> popped_;
  Value bytearray_class_ = kAbsent;
  Pickle result_;
};

}  // namespace

Pickle read_pickle(Graph& graph, const SourcePtr& source, std::uint64_t offset,
                   CallShortcut shortcut) {
  return Machine(graph, source, offset, shortcut).run();
}

}  // namespace ckpt
