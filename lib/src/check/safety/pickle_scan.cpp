#include "check/safety/pickle_scan.h"

#include <algorithm>

#include "base/text.h"
#include "check/safety/joblib_layout.h"
#include "check/safety/pickle_calls.h"
#include "codecs/cursor.h"
#include "codecs/joblib/arrays.h"
#include "codecs/pickle_opcodes.h"
#include "model/tensor.h"

namespace ckpt {
namespace {

[[noreturn]] void fail_stray_wrapper() {
  fail_unsupported("it uses joblib's wrapper of arrays in another way than joblib does");
}

class PickleScanner {
 public:
  PickleScanner(const SourcePtr& source, std::uint64_t offset, PickleDetail detail,
                PickleFacts& facts)
      : source_(source),
        in_(source, offset),
        detail_(detail),
        facts_(facts),
        calls_(source, facts) {}

  /// As joblib's unpickler, which leaves the opcodes to read each of these.
  void run_as_joblib(std::span<const JoblibArray> arrays) {
    arrays_ = arrays;
    is_joblib_ = true;
    run();
    if (!arrays_.empty() || unbuilt_wrappers_ > 0) fail_stray_wrapper();
  }

  void run() {
    for (Op op = Op::mark; op != Op::stop; ++facts_.opcodes) {
      const std::uint64_t start = in_.position();
      const std::uint64_t frame_end = frame_end_;
      op = in_.number<Op>();
      step(op);
      if (start < frame_end) require_inside_frame(op, frame_end);
      if (is_joblib_ && op == Op::build && stack_.top().form == Form::array_wrapper) pass_array();
      // Raw data can be one opcode over and over.
      const std::size_t deepest = facts_.declares_protocol ? limits::kNodes : kMiB;
      if (stack_.depth() > deepest || stack_.memo_size() > limits::kNodes)
        fail(ErrorKind::limit, "it holds too many values");
    }
    facts_.end = in_.position();
  }

 private:
  using Form = Operand::Form;

  // Python skips what is left of a frame, and so would run other opcodes than those seen here.
  void require_inside_frame(Op op, std::uint64_t frame_end) {
    const bool fits = op == Op::stop ? in_.position() == frame_end : in_.position() <= frame_end;
    if ((!fits || op == Op::frame) && !facts_.failure)
      facts_.failure.emplace(ErrorKind::unsupported, "its opcodes do not fit its frames");
  }

  void pass_array() {
    if (arrays_.empty() || arrays_[0].begin != in_.position() || in_.position() < frame_end_)
      fail_stray_wrapper();
    const JoblibArray& array = arrays_[0];
    if (array.is_pickle) {
      PickleScanner(source_, array.begin, PickleDetail::none, facts_).run();
      if (facts_.end != array.end) fail_stray_wrapper();
    }
    in_.skip(array.end - array.begin);
    arrays_ = arrays_.subspan(1);
    stack_.top() = {};
    --unbuilt_wrappers_;
  }

  Operand new_object(const Operand& type) {
    const Operand object = calls_.new_object(type);
    if (object.form == Form::array_wrapper) ++unbuilt_wrappers_;
    return object;
  }

  void step(Op op) {
    switch (op) {
      case Op::proto: return declare_protocol();
      case Op::frame: return begin_frame(in_.number<std::uint64_t>());
      case Op::mark: return stack_.mark();
      case Op::stop: return pop(1);
      case Op::pop: return stack_.is_at_mark() ? pop_marked() : pop(1);
      case Op::pop_mark: return pop_marked();
      case Op::put: return memoize_by_line();
      case Op::binput: return stack_.memoize(in_.number<std::uint8_t>());
      case Op::long_binput: return stack_.memoize(in_.number<std::uint32_t>());
      case Op::memoize: return stack_.memoize(stack_.memo_size());
      case Op::append:
      case Op::build: pop(1); return change_top();
      case Op::setitem: pop(2); return change_top();
      case Op::appends:
      case Op::additems:
      case Op::setitems: pop_marked(); return change_top();
      case Op::readonly_buffer: stack_.top() = {}; return;
      default: stack_.push(value_of(op));
    }
  }

  Operand value_of(Op op) {
    switch (op) {
      case Op::none:
      case Op::newtrue:
      case Op::newfalse:
      case Op::empty_list:
      case Op::empty_set: return {};
      case Op::binint1: return range(Form::other, 1);
      case Op::binint2: return range(Form::other, 2);
      case Op::binint: return range(Form::other, 4);
      case Op::binfloat: return range(Form::other, 8);
      case Op::long1: return range(Form::other, in_.number<std::uint8_t>());
      case Op::long4: return range(Form::other, in_.number<std::uint32_t>());
      case Op::int_text:
      case Op::long_text:
      case Op::float_text:
      case Op::persid: return line(Form::other);

      case Op::string: return line(Form::python2_quoted);
      case Op::unicode: return line(Form::escaped_text);
      case Op::short_binstring: return range(Form::python2_text, in_.number<std::uint8_t>());
      case Op::binstring: return range(Form::python2_text, in_.number<std::uint32_t>());
      case Op::short_binunicode: return range(Form::text, in_.number<std::uint8_t>());
      case Op::binunicode: return range(Form::text, in_.number<std::uint32_t>());
      case Op::binunicode8: return range(Form::text, in_.number<std::uint64_t>());
      case Op::short_binbytes: return range(Form::bytes, in_.number<std::uint8_t>());
      case Op::binbytes: return range(Form::bytes, in_.number<std::uint32_t>());
      case Op::binbytes8: return range(Form::bytes, in_.number<std::uint64_t>());
      // It could be changed before it is used.
      case Op::bytearray8: return range(Form::other, in_.number<std::uint64_t>());

      case Op::list:
      case Op::frozenset: pop_marked(); return {};
      case Op::empty_dict: return calls_.container(Form::dict, {});
      case Op::dict: pop_marked(); return calls_.container(Form::dict, {});
      case Op::empty_tuple: return calls_.container(Form::tuple, {});
      case Op::tuple: pop_marked(); return calls_.container(Form::tuple, popped_);
      case Op::tuple1: pop(1); return calls_.container(Form::tuple, popped_);
      case Op::tuple2: pop(2); return calls_.container(Form::tuple, popped_);
      case Op::tuple3: pop(3); return calls_.container(Form::tuple, popped_);

      case Op::dup: return stack_.top() = reused(stack_.top());
      case Op::get: return reused(stack_.recall(index_in_line()));
      case Op::binget: return reused(stack_.recall(in_.number<std::uint8_t>()));
      case Op::long_binget: return reused(stack_.recall(in_.number<std::uint32_t>()));

      case Op::global: return look_up_lines();
      case Op::stack_global: pop(2); return look_up(popped_[0], popped_[1]);
      case Op::ext1: return extension(in_.number<std::uint8_t>());
      case Op::ext2: return extension(in_.number<std::uint16_t>());
      case Op::ext4: return extension(in_.number<std::uint32_t>());
      case Op::reduce: pop(2); return calls_.call(popped_[0], popped_[1]);
      case Op::newobj: pop(2); return new_object(popped_[0]);
      case Op::newobj_ex: pop(3); return calls_.call({}, {});
      case Op::inst: look_up_lines(); [[fallthrough]];
      case Op::obj: pop_marked(); return calls_.call({}, {});
      case Op::binpersid: return persistent(stack_.pop());
      case Op::next_buffer: fail_damaged("it keeps data in buffers outside the file");
      default: fail_damaged("0x{:02x} is not an opcode", static_cast<unsigned>(op));
    }
  }

  void declare_protocol() {
    const int protocol = in_.number<std::uint8_t>();
    if (protocol > 5) fail_damaged("protocol {} is newer than 5", protocol);
    facts_.declares_protocol = true;
  }

  void begin_frame(std::uint64_t size) {
    if (size > in_.remaining()) fail_truncated("the data ends inside a frame");
    frame_end_ = in_.position() + size;
  }

  void pop(std::size_t count) { stack_.pop_some(count, popped_); }
  void pop_marked() { stack_.pop_to_mark(popped_); }

  void change_top() {
    const Operand& target = stack_.top();
    facts_.changes_global = facts_.changes_global || target.form == Form::global;
    facts_.changes_shared = facts_.changes_shared || target.shared;
  }

  Operand reused(Operand operand) {
    if (operand.form == Form::array_wrapper) fail_stray_wrapper();
    calls_.note_reuse(operand);
    operand.shared = true;
    return operand;
  }

  Operand noted(const Operand& operand) {
    if (detail_ == PickleDetail::texts && operand.form != Form::other)
      facts_.texts.push_back(calls_.name_in(operand));
    return operand;
  }

  Operand range(Form form, std::uint64_t size) {
    const Operand operand{.form = form, .at = in_.position(), .size = size};
    if (size <= kKiB) {
      in_.take(size);
    } else {
      in_.skip(size);
    }
    return noted(operand);
  }

  Operand line(Form form) {
    const std::uint64_t at = in_.position();
    return noted({.form = form, .at = at, .size = in_.skip_line()});
  }

  void memoize_by_line() {
    stack_.top();
    stack_.memoize(index_in_line());
  }

  // Python takes more spellings of a number than any pickler writes.
  std::uint64_t index_in_line() {
    const Operand digits = line(Form::other);
    const std::string text =
        read_string(*source_, digits.at, std::min<std::uint64_t>(digits.size, 32));
    const auto index = text.size() == digits.size ? parse_integer(trim(text)) : std::nullopt;
    if (index && *index >= 0) return static_cast<std::uint64_t>(*index);
    const std::string_view number = std::string_view(text).substr(0, text.find('\0'));
    const bool may_be_one =
        !number.empty() && number.find_first_not_of("0123456789+-_ \t\r\v\f") == number.npos;
    fail(may_be_one ? ErrorKind::unsupported : ErrorKind::damaged,
         "a memo index is not a plain number");
  }

  Operand look_up(const Operand& module, const Operand& name) {
    return calls_.look_up(calls_.name_in(module), calls_.name_in(name));
  }

  Operand look_up_lines() {
    const Operand module = line(Form::text);
    return look_up(module, line(Form::text));
  }

  Operand extension(std::uint32_t code) {
    return calls_.look_up(std::string(kExtensionModule), std::to_string(code));
  }

  Operand persistent(const Operand& id) {
    if (detail_ == PickleDetail::storages) calls_.note_storage(id);
    return {};
  }

  SourcePtr source_;
  Cursor in_;
  PickleDetail detail_;
  PickleFacts& facts_;
  PickleCalls calls_;
  PickleStack stack_;
  std::vector<Operand> popped_;
  std::uint64_t frame_end_ = 0;
  bool is_joblib_ = false;
  std::span<const JoblibArray> arrays_;  // Those still to come.
  std::uint64_t unbuilt_wrappers_ = 0;
};

template <class Scan>
PickleFacts facts_from(Scan&& scan) {
  PickleFacts facts;
  try {
    scan(facts);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw;
    if (!facts.failure) facts.failure = error;
  }
  return facts;
}

PickleFacts scan_plainly(const SourcePtr& source, std::uint64_t offset, PickleDetail detail) {
  return facts_from(
      [&](PickleFacts& facts) { PickleScanner(source, offset, detail, facts).run(); });
}

bool is_array_wrapper(const NamedGlobal& named) {
  return is_joblib_wrapper_class(named.global.module, named.global.name);
}

PickleFacts scan_as_joblib(const SourcePtr& source, std::uint64_t offset) {
  PickleFacts facts = facts_from([&](PickleFacts& found) {
    PickleScanner(source, offset, PickleDetail::none, found)
        .run_as_joblib(joblib_layout(source, offset));
    for (const NamedGlobal& named : found.globals) {
      if (is_array_wrapper(named) && named.free_uses > 0) fail_stray_wrapper();
    }
  });
  // The reader refuses more than Python does.
  if (facts.failure && facts.failure->kind() == ErrorKind::damaged)
    facts.failure = Error(ErrorKind::unsupported, facts.failure->cause());
  return facts;
}

// That a plain unpickler fails on an array's data is to be expected.
void add_plain_facts(PickleFacts& facts, const PickleFacts& plain) {
  facts.globals.insert(facts.globals.end(), plain.globals.begin(), plain.globals.end());
  facts.streams.insert(plain.streams.begin(), plain.streams.end());
  facts.changes_global = facts.changes_global || plain.changes_global;
  if (!facts.failure && plain.failure && plain.failure->kind() != ErrorKind::damaged)
    facts.failure = plain.failure;
}

}  // namespace

PickleFacts scan_pickle(const SourcePtr& source, std::uint64_t offset, PickleDetail detail) {
  PickleFacts plain = scan_plainly(source, offset, detail);
  if (detail != PickleDetail::none || std::ranges::none_of(plain.globals, is_array_wrapper))
    return plain;
  PickleFacts facts = scan_as_joblib(source, offset);
  // A plain unpickler takes the data for opcodes, and can be called again where it stopped.
  for (add_plain_facts(facts, plain); !plain.failure && plain.end < facts.end;
       add_plain_facts(facts, plain))
    plain = scan_plainly(source, plain.end, detail);
  return facts;
}

}  // namespace ckpt
