// The extension module carat._native. Its types and documentation are in carat/_native.pyi.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>

#include "carat/carat.h"
#include "carat/hub.h"
#include "carat/media.h"
#include "engine/bindings/exclusive.h"
#include "engine/bindings/python/convert.h"
#include "engine/bindings/python/task.h"

namespace carat::python {
namespace {

using namespace nb::literals;
using Path = std::filesystem::path;
using SharedChat = bindings::Exclusive<Chat>;
using SharedSequence = bindings::Exclusive<Sequence>;

constexpr std::array device_names = {"auto", "cpu", "cuda"};
constexpr std::array cache_type_names = {"f16", "q8_0"};
constexpr std::array logits_names = {"none", "last", "all"};

auto without_gil(const auto& work) {
  const WithoutGil released;
  return work();
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  const auto raise = [](const nb::object& error) {
    PyErr_SetObject(error.type().ptr(), error.ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const Interrupted&) {
    // The exception is already set.
  } catch (const ContextFull& error) {
    raise(package_type("ContextFull")(to_python(error.what()), error.needed(), error.context()));
  } catch (const Error& error) {
    raise(package_type("Error")(to_python(error.what())));
  }
}

Model load_model(const Path& name, const std::string& device, int context, int threads, int batch,
                 std::optional<int> gpu_layers, std::size_t vram, const std::string& cache_type,
                 const std::optional<Path>& drafter, const std::optional<Path>& mmproj,
                 nb::handle on_progress) {
  const LoadOptions options = {
      .device = static_cast<Device>(choose(device, device_names, "device")),
      .context = context,
      .threads = threads,
      .batch = batch,
      .vram = vram,
      .gpu_layers = gpu_layers,
      .on_notice = keep_notice,
      .drafter = drafter.value_or(Path()),
      .mmproj = mmproj.value_or(Path()),
      .cache_type = static_cast<CacheType>(choose(cache_type, cache_type_names, "cache_type"))};
  Task task([=](Task& /*task*/, const std::stop_token& /*stop*/) -> Task::Value {
    return [model = hub::load(name.string(), options, Task::hub_callbacks())] {
      return nb::cast(Model(model));
    };
  });
  task.next(on_progress);
  return nb::cast<Model>(task.result());
}

void define_model(nb::module_& module) {
  nb::class_<Tokenizer>(module, "Tokenizer")
      .def(
          "encode",
          [](const Tokenizer& self, nb::handle text, bool special) {
            const std::string bytes = to_string(text, "text");
            return without_gil(
                [&] { return special ? self.encode_special(bytes) : self.encode(bytes); });
          },
          "text"_a, nb::kw_only(), "special"_a = false)
      .def(
          "decode",
          [](const Tokenizer& self, const std::vector<Token>& tokens) {
            return self.decode(tokens);
          },
          "tokens"_a)
      .def(
          "token_bytes",
          [](const Tokenizer& self, Token token) {
            const std::string bytes = self.bytes(token);
            return nb::bytes(bytes.data(), bytes.size());
          },
          "token"_a)
      .def_prop_ro("bos", &Tokenizer::bos)
      .def_prop_ro("end_tokens",
                   [](const Tokenizer& self) {
                     return std::vector(self.end_tokens().begin(), self.end_tokens().end());
                   })
      .def("__len__", &Tokenizer::size);

  nb::class_<Model>(module, "Model")
      .def_static("load", load_model, "name"_a, nb::kw_only(), "device"_a = "auto", "context"_a = 0,
                  "threads"_a = 0, "batch"_a = 0, "gpu_layers"_a = nb::none(), "vram"_a = 0,
                  "cache_type"_a = "f16", "drafter"_a = nb::none(), "mmproj"_a = nb::none(),
                  "on_progress"_a = nb::none())
      .def_prop_ro("info", [](const Model& self) { return to_python(self.info()); })
      .def_prop_ro("tokenizer", &Model::tokenizer)
      .def_prop_ro("backend", &Model::backend);
}

void define_image(nb::module_& module) {
  using Pixels =
      nb::ndarray<const std::uint8_t, nb::shape<-1, -1, 3>, nb::c_contig, nb::device::cpu>;
  const auto budget = "budget"_a = Image::default_budget;
  nb::class_<Image>(module, "Image")
      .def_static(
          "open",
          [](const Path& path, int tokens) {
            return without_gil([&] { return media::read_image(path, tokens); });
          },
          "path"_a, budget)
      .def_static(
          "from_bytes",
          [](const nb::bytes& data, int tokens) {
            const std::string_view file(data.c_str(), data.size());
            return without_gil([&] { return media::decode_image(file, tokens); });
          },
          "data"_a, budget)
      .def_static(
          "from_array",
          [](const nb::ndarray<nb::ro>& array, int tokens) {
            // A conversion may rearrange the pixels, but it would make floats of 0 to 1 black.
            Pixels rgb;
            if (array.dtype() != nb::dtype<std::uint8_t>() || !nb::try_cast(nb::cast(array), rgb))
              throw nb::type_error("rgb: expected uint8 in the shape (height, width, 3)");
            const auto side = [&](int axis) {
              return static_cast<int>(std::min<std::size_t>(rgb.shape(axis), INT32_MAX));
            };
            return without_gil([&] {
              return Image(side(1), side(0), {rgb.data(), rgb.size()}, tokens);
            });
          },
          "rgb"_a, budget)
      .def("__deepcopy__", [](nb::object self, nb::handle /*memo*/) { return self; })
      .def_prop_ro("tokens", &Image::tokens);
}

void define_audio(nb::module_& module) {
  using Samples = nb::ndarray<const float, nb::shape<-1>, nb::c_contig, nb::device::cpu>;
  nb::class_<Audio>(module, "Audio")
      .def_static(
          "open",
          [](const Path& path) { return without_gil([&] { return media::read_audio(path); }); },
          "path"_a)
      .def_static(
          "from_bytes",
          [](const nb::bytes& data) {
            const std::string_view file(data.c_str(), data.size());
            return without_gil([&] { return media::decode_audio(file); });
          },
          "data"_a)
      .def_static(
          "from_array",
          [](const nb::ndarray<nb::ro>& array) {
            // A conversion would leave integers far beyond full scale.
            const bool is_float =
                array.dtype() == nb::dtype<float>() || array.dtype() == nb::dtype<double>();
            Samples samples;
            if (!is_float || !nb::try_cast(nb::cast(array), samples))
              throw nb::type_error("samples: expected floats in one dimension");
            return without_gil([&] { return Audio({samples.data(), samples.size()}); });
          },
          "samples"_a)
      .def("pieces", &Audio::pieces)
      .def("__deepcopy__", [](nb::object self, nb::handle /*memo*/) { return self; })
      .def_prop_ro("seconds", &Audio::seconds);
}

/// The logits are copied, since the array must outlive the next feed.
nb::object feed(const SharedSequence& self, const std::vector<Token>& tokens,
                const std::string& which) {
  const auto logits = static_cast<Logits>(choose(which, logits_names, "logits"));
  const auto sequence = self.lease();
  auto rows = std::make_unique<std::vector<float>>();
  {
    WithoutGil released;
    sequence->feed(tokens, logits, {.on_progress = [&](int, int) { released.check_signals(); }});
    rows->assign(sequence->logits().begin(), sequence->logits().end());
  }
  if (logits == Logits::none) return nb::none();
  std::vector<std::size_t> shape = {rows->size()};
  if (logits == Logits::all && !tokens.empty()) shape = {tokens.size(), shape[0] / tokens.size()};
  const nb::capsule owner(
      rows.get(), [](void* data) noexcept { delete static_cast<std::vector<float>*>(data); });
  return nb::ndarray<nb::numpy, float>(rows.release()->data(), shape.size(), shape.data(), owner)
      .cast();
}

void define_sequence(nb::module_& module) {
  nb::class_<SharedSequence>(module, "Sequence")
      .def(
          "__init__",
          [](SharedSequence* self, const Model& model) {
            new (self) SharedSequence(Sequence(model));
          },
          "model"_a)
      .def("feed", feed, "tokens"_a, "logits"_a = "last")
      .def(
          "rewind",
          [](const SharedSequence& self, int size) {
            without_gil([&] { self.lease()->rewind(size); });
          },
          "size"_a)
      .def("copy",
           [](const SharedSequence& self) {
             return without_gil([&] { return SharedSequence(*self.lease()); });
           })
      .def(
          "save",
          [](const SharedSequence& self, const Path& path) {
            without_gil([&] { self.lease()->save(path); });
          },
          "path"_a)
      .def(
          "load",
          [](const SharedSequence& self, const Path& path) {
            without_gil([&] { self.lease()->load(path); });
            log_notices();
          },
          "path"_a)
      .def_prop_ro("tokens", [](const SharedSequence& self) {
        const auto sequence = self.lease();
        return std::vector(sequence->tokens().begin(), sequence->tokens().end());
      });
}

/// A carat.Chat keeps its history and options in Python, where they can be edited freely. This
/// copies them to the library's chat before each call.
std::shared_ptr<Chat> lease_as(const SharedChat& self, nb::handle chat) {
  auto leased = self.lease();
  leased->options() = to_chat_options(chat);
  leased->history() = to_history(chat.attr("history"));
  return leased;
}

/// The task yields deltas if `streams` is set. Its result is the reply and the new history.
Task* start_answer(const SharedChat& self, nb::handle chat, nb::handle message, bool streams) {
  const auto leased = lease_as(self, chat);
  if (!message.is_none()) leased->history().push_back(to_message(message));
  return new Task([=](Task& task, const std::stop_token& stop) -> Task::Value {
    const Chat::OnDelta on_delta = [&](const Delta& delta) {
      task.yield([owned = OwnedDelta(delta)] { return to_python(owned); }, stop);
    };
    Reply reply = leased->respond(streams ? on_delta : nullptr, {stop});
    return [reply = std::move(reply), history = leased->history()] {
      return nb::make_tuple(to_python(reply), to_python(history));
    };
  });
}

void define_chat(nb::module_& module) {
  module.def(
      "history_to_json", [](nb::handle history) { return history_to_json(to_history(history)); },
      "history"_a);
  module.def(
      "history_from_json",
      [](nb::handle text) { return to_python(history_from_json(to_string(text, "text"))); },
      "text"_a);

  nb::class_<Task>(module, "Task")
      .def("next", [](Task& self) { return self.next(nb::none()); })
      .def("result", &Task::result)
      .def("release", &Task::release);

  nb::class_<SharedChat>(module, "Chat")
      .def("__init__",
           [](SharedChat* self, const Model& model) { new (self) SharedChat(Chat(model)); })
      .def("start", start_answer, "chat"_a, "message"_a.none(), "streams"_a)
      .def("prompt",
           [](const SharedChat& self, nb::handle chat) { return lease_as(self, chat)->prompt(); })
      .def("__deepcopy__",
           [](const SharedChat& self, nb::handle /*memo*/) {
             return without_gil([&] { return SharedChat(*self.lease()); });
           })
      .def("save",
           [](const SharedChat& self, nb::handle chat, const Path& path) {
             const auto leased = lease_as(self, chat);
             without_gil([&] { leased->save(path); });
           })
      .def("load", [](const SharedChat& self, nb::handle chat, const Path& path) {
        const auto leased = lease_as(self, chat);
        without_gil([&] { leased->load(path); });
        chat.attr("system") = to_python(leased->options().system);
        chat.attr("history")[nb::slice(nb::none(), nb::none(), nb::none())] =
            to_python(leased->history());
        log_notices();
      });
}

}  // namespace
}  // namespace carat::python

NB_MODULE(_native, module) {
  nanobind::set_leak_warnings(false);  // a daemon thread may hold objects to the end
  nanobind::register_exception_translator(carat::python::translate);
  carat::python::define_model(module);
  carat::python::define_image(module);
  carat::python::define_audio(module);
  carat::python::define_sequence(module);
  carat::python::define_chat(module);
}
