#include "streams.h"

#include <algorithm>

namespace ckpt::python {
namespace {

namespace nb = nanobind;

// A Python exception can be raised only once, but a failed save is reported to all who ask.
template <class Call>
void call_file(Call&& call) {
  const nb::gil_scoped_acquire gil;
  try {
    call();
  } catch (const nb::python_error& error) {
    throw Error(ErrorKind::io,
                std::string("the file object raised ") + nb::repr(error.value()).c_str());
  }
}

// A copy goes to the file, which may keep what it is given.
std::size_t write_some(nb::handle file, std::span<const std::byte> data) {
  const nb::object count = file.attr("write")(nb::bytes(data.data(), data.size()));
  if (!count.is_none()) return std::min(nb::cast<std::size_t>(count), data.size());
  // From a raw file, None means that it would block. Home-made ones just return nothing.
  return nb::isinstance(file, nb::module_::import_("io").attr("RawIOBase")) ? 0 : data.size();
}

}  // namespace

Stream stream_to(nb::handle file) {
  const std::shared_ptr<PyObject> kept(file.inc_ref().ptr(), [](PyObject* object) {
    const nb::gil_scoped_acquire gil;
    Py_DECREF(object);
  });
  Stream stream;
  stream.write = [kept](std::span<const std::byte> data) {
    call_file([&] {
      while (!data.empty()) {
        const std::size_t written = write_some(kept.get(), data);
        if (written == 0)
          throw Error(ErrorKind::io, "the file object takes no more bytes; is it non-blocking?");
        data = data.subspan(written);
      }
    });
  };
  stream.flush = [kept] {
    call_file([&] {
      if (nb::hasattr(kept.get(), "flush")) nb::handle(kept.get()).attr("flush")();
    });
  };
  return stream;
}

}  // namespace ckpt::python
