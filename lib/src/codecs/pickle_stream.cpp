#include "codecs/pickle_stream.h"

#include <bit>
#include <utility>

#include "base/big_integer.h"
#include "base/bytes.h"
#include "base/error.h"
#include "base/text.h"
#include "codecs/numpy_types.h"
#include "model/dtype.h"
#include "sources/latin1_text.h"

namespace ckpt {

PickleStream::PickleStream(int protocol, const Runtime& runtime)
    : protocol_(protocol), runtime_(runtime) {
  op(Op::proto);
  out_.append_number(static_cast<std::uint8_t>(protocol));
}

void PickleStream::integer(std::int64_t number) {
  if (std::in_range<std::uint8_t>(number)) {
    op(Op::binint1);
    out_.append_number(static_cast<std::uint8_t>(number));
  } else if (std::in_range<std::int32_t>(number)) {
    op(Op::binint);
    out_.append_number(static_cast<std::int32_t>(number));
  } else {
    std::string bytes;
    append_number(bytes, number);
    big_integer(shortest_big_integer(bytes));
  }
}

void PickleStream::big_integer(std::string_view bytes) {
  if (std::in_range<std::uint8_t>(bytes.size())) {
    op(Op::long1);
    out_.append_number(static_cast<std::uint8_t>(bytes.size()));
  } else {
    sized(Op::long4, bytes.size());
  }
  out_.append(bytes);
}

void PickleStream::real(double number) {
  op(Op::binfloat);
  out_.append_number(__builtin_bswap64(std::bit_cast<std::uint64_t>(number)));
}

void PickleStream::sized(Op opcode, std::uint64_t size) {
  if (std::in_range<std::uint32_t>(size)) {
    op(opcode);
    out_.append_number(static_cast<std::uint32_t>(size));
  } else if (protocol_ >= 4 && opcode == Op::binbytes) {
    op(Op::binbytes8);
    out_.append_number(size);
  } else {
    fail_unsupported("an array takes {} at pickle protocol {}, whose limit is 4 GiB",
                     format_size(size), protocol_, use({{Option::protocol, "4"}}));
  }
}

void PickleStream::string(std::string_view text) {
  sized(Op::binunicode, text.size());
  out_.append(text);
}

void PickleStream::string(SourcePtr text) {
  sized(Op::binunicode, text->size());
  out_.append(std::move(text));
}

void PickleStream::bytes(std::string_view data) {
  if (protocol_ >= 3) {
    sized(Op::binbytes, data.size());
    out_.append(data);
    return;
  }
  call("_codecs", "encode", [&] {
    string(latin1_to_utf8(data));
    string("latin1");
  });
}

void PickleStream::bytes(SourcePtr data) {
  if (protocol_ >= 3) {
    sized(Op::binbytes, data->size());
    out_.append(std::move(data));
    return;
  }
  call("_codecs", "encode", [&] {
    string(latin1_encoded(std::move(data), runtime_));
    string("latin1");
  });
}

void PickleStream::symbol(std::string_view module, std::string_view name) {
  const std::string lines = fmt::format("{}\n{}\n", module, name);
  const std::size_t dot = name.rfind('.');
  shared("symbol " + lines, [&] {
    if (module == kExtensionModule) {
      sized(Op::ext4, static_cast<std::uint32_t>(parse_integer(name).value_or(0)));
    } else if (protocol_ < 4 && dot != std::string_view::npos) {
      // Old protocols look a name up in one step, so an inner class takes several.
      const auto steps = split(name, '.');
      for (std::size_t i = 1; i < steps.size(); ++i) symbol("builtins", "getattr");
      symbol(module, steps[0]);
      for (std::size_t i = 1; i < steps.size(); ++i) {
        string(steps[i]);
        op(Op::tuple2);
        op(Op::reduce);
      }
    } else {
      op(Op::global);
      out_.append(lines);
    }
  });
}

void PickleStream::shape(const Shape& dimensions) {
  tuple([&] {
    for (const std::int64_t dimension : dimensions) integer(dimension);
  });
}

void PickleStream::numpy_dtype(DType dtype) {
  // NumPy knows bfloat16 and float8 only through the package ml_dtypes.
  const bool own = is_numpy_dtype(dtype);
  shared(fmt::format("dtype {}", to_string(dtype)), [&] {
    call("numpy", "dtype", [&] {
      own ? string(numpy_code(dtype)) : symbol("ml_dtypes", to_string(dtype));
      boolean(false);
      boolean(true);
    });
    tuple([&] {
      integer(3);
      string(std::string(1, own ? numpy_byte_order(dtype) : '<'));
      for (int i = 0; i < 3; ++i) op(Op::none);
      const int size = own ? -1 : static_cast<int>(item_size(dtype));
      constexpr int kUserTypeFlags = 64;
      for (const int number : {size, size, own ? 0 : kUserTypeFlags}) integer(number);
    });
    op(Op::build);
  });
}

void PickleStream::ndarray(DType dtype, const Shape& dimensions, SourcePtr data) {
  symbol("numpy.core.multiarray", "_reconstruct");
  shared("array arguments", [&] {
    tuple([&] {
      symbol("numpy", "ndarray");
      shape({0});
      bytes("b");
    });
  });
  op(Op::reduce);
  tuple([&] {
    integer(1);
    array_fields(dtype, dimensions, std::move(data));
  });
  op(Op::build);
}

void PickleStream::array_fields(DType dtype, const Shape& dimensions, SourcePtr data) {
  shape(dimensions);
  numpy_dtype(dtype);
  boolean(false);
  bytes(std::move(data));
}

void PickleStream::numpy_scalar(DType dtype, std::string_view data) {
  call("numpy.core.multiarray", "scalar", [&] {
    numpy_dtype(dtype);
    bytes(data);
  });
}

std::uint32_t PickleStream::remember() {
  op(Op::long_binput);
  out_.append_number(memo_size_);
  return ++memo_size_;
}

void PickleStream::recall(std::uint32_t index) {
  if (std::in_range<std::uint8_t>(index - 1)) {
    op(Op::binget);
    out_.append_number(static_cast<std::uint8_t>(index - 1));
  } else {
    op(Op::long_binget);
    out_.append_number(index - 1);
  }
}

PlannedBytes PickleStream::finish() {
  op(Op::stop);
  return std::move(out_);
}

}  // namespace ckpt
