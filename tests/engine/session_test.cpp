// Saving, resuming and copying chats and sequences, and a history as JSON.
#include <algorithm>
#include <future>
#include <optional>

#include "engine/kv/system.h"
#include "tests/engine/multimodal/clips.h"
#include "tests/engine/session_support.h"

namespace carat::test {
namespace {

namespace fs = std::filesystem;

Floats next_logits(Sequence& sequence, int count = 3, int variant = 9) {
  sequence.feed(sample_tokens(count, variant));
  return {sequence.logits().begin(), sequence.logits().end()};
}

/// Returns how many tokens a feed of one had to compute.
int computed_for_one_more(Sequence& sequence) {
  int computed = 0;
  sequence.feed(sample_tokens(1), Logits::last,
                {.on_progress = [&](int /*done*/, int total) { computed = total; }});
  return computed;
}

Image gradient(int step) {
  std::vector<std::uint8_t> rgb(40 * 28 * 3);
  for (std::size_t i = 0; i < rgb.size(); ++i) rgb[i] = i * step;
  return {40, 28, rgb, 70};
}

TEST_CASE("a resumed sequence computes nothing again, and has the bits of the original") {
  CARAT_FOR_EACH_TARGET(options);
  options.cache_type = GENERATE(CacheType::f16, CacheType::q8_0);
  const TemporaryFolder folder;
  for (const auto& [name, size] : {std::pair("tiny-e.qat", 205), {"tiny-dense.qat", 128}}) {
    CAPTURE(name, options.cache_type);
    Sequence original(Model::load(model_path(name), options));
    original.feed(sample_tokens(size));
    original.save(folder / "saved");

    Restarted after(model_path(name), options);
    Sequence resumed(after.model);
    resumed.feed(sample_tokens(70, 1));
    resumed.load(folder / "saved");
    CHECK(after.notices().empty());
    CHECK(std::ranges::equal(resumed.tokens(), original.tokens()));
    CHECK(resumed.logits().empty());
    CHECK(computed_for_one_more(resumed) == computed_for_one_more(original));
    CHECK(next_logits(resumed) == next_logits(original));
    for (Sequence* sequence : {&original, &resumed}) sequence->rewind(size - 50);
    CHECK(next_logits(resumed) == next_logits(original));
  }
}

TEST_CASE("a session resumes on the CPU whatever wrote it, and the reverse") {
  LoadOptions target = targets().front();
  LoadOptions cpu = {.device = Device::cpu, .threads = 1, .isa = "portable"};
  target.cache_type = cpu.cache_type = GENERATE(CacheType::f16, CacheType::q8_0);
  const TemporaryFolder folder;
  for (const std::string name : {"tiny-e.F32", "tiny-dense.F32"}) {
    for (const auto& [from, to] : {std::pair(target, cpu), std::pair(cpu, target)}) {
      CAPTURE(name, from.device, to.cache_type);
      Sequence original(Model::load(model_path(name), from));
      original.feed(sample_tokens(109));
      original.save(folder / "saved");
      Restarted after(model_path(name), to);
      Sequence resumed(after.model);
      resumed.load(folder / "saved");
      CHECK(after.notices().empty());

      // Keys and values pass through either device unchanged.
      resumed.save(folder / "again");
      const bool is_same = contents_of(folder / "again") == contents_of(folder / "saved");
      CHECK(is_same);
      CHECK(is_within(worst_row_error(next_logits(resumed), next_logits(original)),
                      to.cache_type == CacheType::f16 ? float_weights : q8_cache));
    }
  }
}

TEST_CASE("pages move between models that are split differently, or that swap checkpoints") {
  const LoadOptions options = targets().front();
  const kernels::ComputeDevice host = host_device(options);
  const Machine machine = {host, options.device == Device::cuda ? gpu_device(options) : host};
  const gguf::File file(model_path("tiny-e.F32"));
  const Weights weights = find_weights(file);
  const auto placed = [&](OffloadSplit offload) {
    PlacementOption placement(weights, machine, offload, {32, 8, 2, offload.gpu_layers == 6},
                              {.op_offload_batch = 8});
    placement.choose_context(512, 512);
    return std::make_unique<BareLoop>(weights, std::move(placement));
  };
  const auto feed = [](BareLoop& bare, SequenceState& sequence, int count) {
    sequence.truncate_and_append(sequence.size(), sample_tokens(count));
    sequence.request_logits(1);
    compute(bare.loop, sequence);
    return Floats(sequence.logits().begin(), sequence.logits().end());
  };

  // With three layers on the GPU, both devices keep the caches that the last three layers share.
  const std::vector<OffloadSplit> offloads = {{6, 6}, {3, 3}, {1, 1}, {2, 2, true}, {6, 6}};
  for (std::size_t i = 0; i + 1 < offloads.size(); ++i) {
    CAPTURE(i);
    const auto from = placed(offloads[i]);
    const auto to = placed(offloads[i + 1]);
    SequenceState original(from->runner, false);
    for (const int count : {130, 140, 130}) {
      original.pages().hold_checkpoint(original.size());
      feed(*from, original, count);
    }

    const kernels::PageTables tables = original.pages().tables();
    const auto has_page = [&](int pool, int page) {
      return tables[pool][page] != kernels::no_page;
    };
    const auto fill = [&](int pool, int page, PageId id) {
      std::vector<std::byte> rows(std::size_t{64} * from->runner.token_bytes(pool));
      from->runner.read_page(pool, tables[pool][page], 0, rows);
      to->runner.write_page(pool, id, 0, rows);
    };
    SequenceState moved(to->runner, false);
    moved.truncate_and_append(0, original.tokens());
    REQUIRE(moved.pages().restore(moved.tokens(), original.pages().held_checkpoints(), {}, has_page,
                                  fill));
    for (const int size : {400, 270, 130}) {
      for (SequenceState* sequence : {&original, &moved}) sequence->truncate_and_append(size);
      CHECK(moved.num_computed() == size);
      CHECK(
          is_within(worst_row_error(feed(*to, moved, 2), feed(*from, original, 2)), float_weights));
    }
  }
}

TEST_CASE("an unpaged model saves and resumes too") {
  LoadOptions options = targets().front();
  options.context = 512;
  const Model paged = Model::load(model_path("tiny-e.qat"), options);
  options.unpaged = true;
  Restarted unpaged(model_path("tiny-e.qat"), options);
  const TemporaryFolder folder;
  Sequence original(unpaged.model);
  original.feed(sample_tokens(200));
  original.save(folder / "saved");

  Sequence resumed(unpaged.model);
  resumed.load(folder / "saved");
  CHECK(next_logits(resumed) == next_logits(original));
  Sequence in_pages(paged);
  in_pages.load(folder / "saved");
  CHECK(computed_for_one_more(in_pages) == 1);

  // Its one page needs the keys that have left a paged model's window.
  in_pages.save(folder / "saved");
  resumed.load(folder / "saved");
  CHECK_THAT(unpaged.notices(), contains("computed again"));
  CHECK(computed_for_one_more(resumed) == 202);
}

TEST_CASE("a resumed chat goes on, or answers again, with the bits of the original") {
  LoadOptions options = targets().front();
  const std::string shape = GENERATE("tiny-e", "tiny-dense");
  const bool regenerates = GENERATE(false, true);
  options.drafter = model_path("assistant-" + shape + ".qat");
  CAPTURE(shape, regenerates);
  const TemporaryFolder folder;
  Chat original(Model::load(model_path(shape + ".qat"), options), with_logprobs(100));
  original.options().system = std::string(100, '7');
  original.options().draft = 2;
  const int last_prompt = original.send("why is the sky blue?").statistics.prompt_tokens;
  original.save(folder / "saved");
  CHECK(status(folder / "saved").permissions() == (fs::perms::owner_read | fs::perms::owner_write));

  Restarted after(model_path(shape + ".qat"), options);
  Chat resumed(after.model, original.options());
  resumed.options().system = "another";
  resumed.load(folder / "saved");
  CHECK(after.notices().empty());
  CHECK(resumed.prompt() == original.prompt());

  const auto go_on = [&](Chat& chat) {
    chat.options().max_tokens = 6;
    if (!regenerates) return chat.send("and the sea?");
    chat.history().pop_back();
    return chat.respond();
  };
  const Reply expected = go_on(original);
  const Reply found = go_on(resumed);
  CHECK(found.statistics.cached_tokens == expected.statistics.cached_tokens);
  CHECK(found.statistics.cached_tokens >= last_prompt - 10);
  CHECK(bits_of(found) == bits_of(expected));
}

TEST_CASE("a session keeps its clips, sample for sample") {
  LoadOptions options = targets().front();
  options.context = 1024;
  options.mmproj = model_path("mmproj-tiny-e.F32");
  const TemporaryFolder folder;
  Chat original(Model::load(model_path("tiny-e.qat"), options), with_logprobs(4));
  original.send({.text = "this or that?",
                 .images = {{gradient(3), 4}},
                 .audio = {{sample_clip(), 0}, {sample_clip("noise-5000"), 12}}});
  original.save(folder / "saved");
  const Reply expected = original.send("why?");

  Restarted after(model_path("tiny-e.qat"), options);
  Chat chat(after.model, with_logprobs(4));
  chat.load(folder / "saved");
  CHECK(std::ranges::equal(chat.history()[0].audio.at(0).audio.samples(), sample_clip().samples()));
  const Reply found = chat.send("why?");
  CHECK(after.notices().empty());
  CHECK(found.statistics.cached_tokens == expected.statistics.cached_tokens);
  CHECK(bits_of(found) == bits_of(expected));

  for (const std::string samples : {"", "AAA=", "AADAfw=="}) {  // the last is a NaN
    CHECK_THROWS_WITH(
        history_from_json(R"([{"role":"user","content":[{"type":"audio","samples":")" + samples +
                          R"("}]}])"),
        contains("history[0].content[0].samples"));
  }
}

TEST_CASE("a session keeps its images, and knows their mmproj") {
  LoadOptions options = targets().front();
  options.context = 1024;
  options.mmproj = model_path("mmproj-tiny-dense.F32");
  const TemporaryFolder folder;
  Chat original(Model::load(model_path("tiny-dense.qat"), options), with_logprobs(4));
  original.send({.text = "this or that?", .images = {{gradient(3), 4}, {gradient(5), 12}}});
  original.save(folder / "saved");
  const Reply expected = original.send("why?");

  const auto resume = [&](Restarted& after) {
    Chat chat(after.model, with_logprobs(4));
    chat.load(folder / "saved");
    CHECK(chat.history().front().images.size() == 2);
    return chat;
  };
  Restarted same(model_path("tiny-dense.qat"), options);
  const Reply found = resume(same).send("why?");
  CHECK(same.notices().empty());
  CHECK(found.statistics.cached_tokens == expected.statistics.cached_tokens);
  CHECK(bits_of(found) == bits_of(expected));

  options.mmproj = model_path("mmproj-tiny-dense.BF16");
  Restarted other(model_path("tiny-dense.qat"), options);
  CHECK(resume(other).send("why?").statistics.cached_tokens == 0);
  CHECK_THAT(other.notices(), contains("another mmproj"));

  options.mmproj.clear();
  Restarted blind(model_path("tiny-dense.qat"), options);
  resume(blind);
  CHECK_THAT(blind.notices(), contains("mmproj"));
}

TEST_CASE("what has been removed from a history is not saved in its cache") {
  const TemporaryFolder folder;
  Chat chat(Model::load(model_path("tiny-e.qat"), targets().front()), with_logprobs(2));
  chat.send(std::string(100, '7'));
  chat.save(folder / "whole");
  chat.history().clear();
  chat.save(folder / "cleared");
  CHECK(file_size(folder / "cleared") < file_size(folder / "whole") / 20);
}

TEST_CASE("a cache that is damaged or from another model is computed again, with a notice") {
  LoadOptions options = targets().front();
  const TemporaryFolder folder;
  fs::path path = model_path("tiny-e.qat");
  Chat original(Model::load(path, options), with_logprobs(2));
  original.send(std::string(80, '7'));
  original.save(folder / "saved");

  std::string bytes = contents_of(folder / "saved");
  const std::size_t index = bytes.find("\n]\n") + 3 + 8;
  std::string reason = "damaged";
  SECTION("a bit of the index") { bytes[index + 70] ^= 1; }
  SECTION("a bit of a block") { bytes[bytes.size() - 100] ^= 1; }
  SECTION("cut before the index") { bytes.resize(index); }
  SECTION("cut within the index") { bytes.resize(index + 20); }
  SECTION("cut within a block") { bytes.pop_back(); }
  SECTION("another type") {
    options.cache_type = CacheType::q8_0;
    reason = "another type";
  }
  SECTION("a fine-tune") {
    EditedModel edited("tiny-e.qat");
    edited.tensor("blk.1.attn_k").row(5)[7] ^= std::byte{1};
    path = edited.save();
    reason = "another model";
  }
  SECTION("another RoPE") {
    path = EditedModel("tiny-e.qat").set("gemma4.rope.freq_base", 5e5F).save();
    reason = "another model";
  }
  overwrite(folder / "saved", bytes);

  Restarted after(path, options);
  Chat resumed(after.model, with_logprobs(2));
  resumed.load(folder / "saved");
  CHECK_THAT(after.notices(), contains(reason));
  Chat cold(Model::load(path, options), with_logprobs(2));
  cold.history() = original.history();
  const Reply reply = resumed.send("and?");
  CHECK(reply.statistics.cached_tokens == 0);
  CHECK(bits_of(reply) == bits_of(cold.send("and?")));
}

TEST_CASE("a damaged history is an error, and changes neither the chat nor the file") {
  const Model model = Model::load(model_path("tiny-e.qat"), targets().front());
  const TemporaryFolder folder;
  Chat chat(model, with_logprobs(2));
  chat.history() = {{.text = "saved"}};
  chat.save(folder / "saved");
  chat.history().clear();
  const int prompt_size = chat.send("kept").statistics.prompt_tokens;

  const std::string whole = contents_of(folder / "saved");
  for (std::size_t at = 0; at < whole.find("\n]\n") + 3 + 8; ++at) {
    std::string flipped = whole;
    flipped[at] ^= 4;
    for (const std::string& bytes : {flipped, whole.substr(0, at)}) {
      overwrite(folder / "damaged", bytes);
      CHECK_THROWS_WITH(chat.load(folder / "damaged"), contains((folder / "damaged").string()));
      CHECK(contents_of(folder / "damaged") == bytes);
    }
  }
  CHECK_THROWS_WITH(chat.load(folder / "absent"), contains("cannot open"));
  CHECK_THROWS_WITH(chat.load(folder.path()), contains("a directory"));
  CHECK_THROWS_WITH(chat.save(folder.path()), contains("a directory"));
  CHECK_THROWS_WITH(chat.save(folder / "absent" / "saved"), contains("cannot create"));
  CHECK_THROWS_WITH(Sequence(model).load(folder / "saved"), contains("found a saved chat"));
  CHECK(chat.history().front().text == "kept");
  CHECK(chat.send("more").statistics.cached_tokens >= prompt_size);
}

TEST_CASE("a sequence that does not fit the context is refused, and a link stays a link") {
  LoadOptions options = targets().front();
  const TemporaryFolder folder;
  Sequence original(Model::load(model_path("tiny-e.qat"), options));
  fs::create_symlink("saved", folder / "link");
  original.save(folder / "link");
  fs::create_symlink("loop", folder / "loop");
  CHECK_THROWS_WITH(original.save(folder / "loop"), contains("cannot create"));
  original.feed(sample_tokens(70));
  original.save(folder / "link");
  CHECK(is_symlink(folder / "link"));

  options.context = 64;
  Sequence shorter(Model::load(model_path("tiny-e.qat"), options));
  shorter.feed(sample_tokens(5));
  CHECK_THROWS_AS(shorter.load(folder / "saved"), ContextFull);
  CHECK(shorter.tokens().size() == 5);
  CHECK(!shorter.logits().empty());
}

TEST_CASE("a writer that has lost its temporary file leaves the next one's alone") {
  const TemporaryFolder folder;
  overwrite(folder / "saved", "old");
  std::optional<AtomicFile> first(folder / "saved");
  REQUIRE(fs::remove(folder / ".saved.carat-partial"));
  AtomicFile second(folder / "saved");
  second.write(std::as_bytes(std::span("ne", 2)));
  CHECK_THROWS_WITH(first->commit(), contains("was removed"));
  CHECK(contents_of(folder / "saved") == "old");

  first.reset();
  second.write(std::as_bytes(std::span("w", 1)));
  second.commit();
  CHECK(contents_of(folder / "saved") == "new");
}

TEST_CASE("copies of a sequence take no pages, and each goes on as if it were alone") {
  const int size = GENERATE(128, 150);
  const Model model = Model::load(model_path("tiny-e.qat"), targets().front());
  const Scheduler meter(model);
  const auto fresh = [&] {
    Sequence sequence(model);
    sequence.feed(sample_tokens(size));
    return sequence;
  };
  {
    std::optional<Sequence> original = fresh();
    const std::size_t used = meter.status().used_bytes;
    std::vector<Sequence> copies(3, *original);
    CHECK(meter.status().used_bytes == used);
    CHECK(std::ranges::equal(copies[0].logits(), original->logits()));

    Sequence alone = fresh();
    CHECK(next_logits(*original, 3, 1) == next_logits(alone, 3, 1));
    original.reset();
    alone = fresh();
    CHECK(next_logits(copies[0], 70, 2) == next_logits(alone, 70, 2));
    alone = fresh();
    for (Sequence* sequence : {&copies[1], &alone}) sequence->rewind(std::max(size - 9, 128));
    CHECK(next_logits(copies[1], 3, 3) == next_logits(alone, 3, 3));
    copies[1] = copies[2];
    alone = fresh();
    const Floats expected = next_logits(alone, 3, 4);
    CHECK(next_logits(copies[2], 3, 4) == expected);
    CHECK(next_logits(copies[1], 3, 4) == expected);
  }
  CHECK(meter.status().used_bytes == 0);
}

TEST_CASE("a copy of a chat answers as the original would, and leaves it alone") {
  Chat original(Model::load(model_path("tiny-e.qat"), targets().front()), with_logprobs(5));
  const int last_prompt = original.send(std::string(80, '7')).statistics.prompt_tokens;
  Chat copy = original;
  Chat(original).send("something else");
  const Reply found = copy.send("and?");
  CHECK(original.history().size() == 2);
  CHECK(found.statistics.cached_tokens >= last_prompt);
  CHECK(bits_of(found) == bits_of(original.send("and?")));
}

TEST_CASE("threads copy one chat at once", "[threads]") {
  LoadOptions options = targets().front();
  options.batch = 8;  // so few rows have the same bits however they are combined
  Chat original(Model::load(model_path("tiny-e.qat"), options), with_logprobs(2));
  original.send("why?");
  const auto ask_a_copy = [&] { return Chat(original).send("and?"); };
  auto other = std::async(std::launch::async, ask_a_copy);
  const Reply own = ask_a_copy();
  CHECK(bits_of(other.get()) == bits_of(own));
  CHECK(bits_of(original.send("and?")) == bits_of(own));
}

TEST_CASE("a chat drops its oldest turns to fit, but only along with an answer") {
  LoadOptions options = targets().front();
  options.context = 512;
  Chat chat(Model::load(model_path("tiny-e.qat"), options), with_logprobs(8));
  std::vector<Message>& history = chat.history();
  history = {{.role = Role::system, .text = "rules"}};
  for (int turn = 0; turn < 12; ++turn) {
    history.push_back({.text = std::to_string(turn)});
    history.push_back({.role = Role::assistant, .calls = {{"look", "{}"}}});
    history.push_back({.role = Role::tool, .text = "seen"});
    history.push_back({.role = Role::assistant, .text = "done"});
  }
  const std::string before = history_to_json(history);
  CHECK_THROWS_AS(chat.send("last"), ContextFull);
  chat.options().drop_old_turns = true;
  CHECK_THROWS_AS(chat.send(std::string(600, '7')), ContextFull);
  CHECK_THROWS_WITH(chat.send("last", [](const Delta&) { throw Error("enough"); }), "enough");
  CHECK_THROWS_WITH(chat.send({.text = "last", .images = {{gradient(3)}}}), contains("mmproj"));
  CHECK(history_to_json(history) == before);

  const Reply reply = chat.send("last");
  CHECK(reply.finish == Finish::length);
  CHECK(reply.statistics.prompt_tokens <= 256);
  CHECK(history[0].text == "rules");
  CHECK(history[1].role == Role::user);
  REQUIRE(history.size() > 6);
  CHECK(history[history.size() - 6].text == "11");

  const std::size_t kept = history.size();
  chat.send("there is room now");
  CHECK(history.size() == kept + 2);
}

TEST_CASE("a history passes through JSON unchanged") {
  const std::vector<Message> history = {
      {.role = Role::developer, .text = std::string("a\0\"\\\n\xF0\x9F\x99\x82", 9)},
      {.text = "é and b", .images = {{gradient(3), 0}, {gradient(5), 2}, {gradient(7), 2}}},
      {.role = Role::assistant, .thought = "hm", .calls = {{"look", R"({"at": 1.0})", "one"}}},
      {.role = Role::tool, .text = "seen", .call_id = "one", .images = {{gradient(9), 4}}}};
  const std::vector<Message> read = history_from_json("\xEF\xBB\xBF" + history_to_json(history));
  REQUIRE(read.size() == history.size());
  for (std::size_t i = 0; i < read.size(); ++i) {
    const auto fields = [](const Message& message) {
      return std::tie(message.role, message.text, message.thought, message.calls, message.call_id);
    };
    CHECK((fields(read[i]) == fields(history[i])));
    CHECK(std::ranges::equal(read[i].images, history[i].images, [](const auto& a, const auto& b) {
      return a.offset == b.offset && a.image.tokens() == b.image.tokens() &&
             ImageData::of(a.image).rgb == ImageData::of(b.image).rgb &&
             ImageData::of(a.image).digest == ImageData::of(b.image).digest;
    }));
  }
  CHECK(history_from_json(history_to_json({})).empty());
  CHECK_THROWS_WITH(history_to_json({{{.text = "é", .images = {{gradient(3), 1}}}}}),
                    contains("inside a character"));
}

TEST_CASE("JSON that is no history is refused by its field") {
  const auto image = [](const std::string& fields) {
    return R"([{"role":"user","content":[{"type":"image",)" + fields + "}]}]";
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"[", "not valid JSON"},
      {std::string("\xFF\xFE[\0]\0", 6), "UTF-16"},
      {"{}", "history: expected an array"},
      {"[1]", "history[0]: expected an object"},
      {R"([{"role":"king"}])", "history[0].role: expected one of"},
      {R"([{"role":"user","content":5}])", "history[0].content: expected a string"},
      {R"([{"role":"user","content":[{"type":"image_url"}]}])", "content[0].type"},
      {R"([{"role":"assistant","tool_calls":[{}]}])", "tool_calls[0].function"},
      {image(R"("width":50,"height":48,"rgb":"")"), "width: expected a multiple of 48"},
      {image(R"("width":4800,"height":4800,"rgb":"")"), "at most 1120 tokens"},
      {image(R"("width":48,"height":48,"rgb":"AAAA")"), "rgb: expected 6912 bytes, found 3"},
      {image(R"("width":48,"height":48,"rgb":"A*")"), "rgb: expected base64"}};
  for (const auto& [json, message] : cases)
    CHECK_THROWS_WITH(history_from_json(json), contains(message));
}

}  // namespace
}  // namespace carat::test
