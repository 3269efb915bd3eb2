add_subdirectory(text)

find_package(Threads REQUIRED)

carat_library(engine
  batcher.cpp
  chat.cpp
  decoder.cpp
  engine.cpp
  graph.cpp
  hyperparameters.cpp
  insets.cpp
  model.cpp
  model_files.cpp
  page_allocator.cpp
  placement.cpp
  program_builder.cpp
  runtime.cpp
  scheduler/prefix_cache.cpp
  scheduler/schedule.cpp
  scheduler/scheduler.cpp
  scheduler/worker.cpp
  sequence.cpp
  sequence_pages.cpp
  sight.cpp
  step_costs.cpp
  stream.cpp
  tensors.cpp
  tokenizer.cpp
  weights.cpp)
target_link_libraries(carat_engine
  PRIVATE carat::cuda carat::gguf carat::kernels carat::text Threads::Threads)
add_subdirectory(placement)
add_subdirectory(draft)
add_subdirectory(image)
add_subdirectory(vision)
