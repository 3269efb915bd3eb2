target_sources(carat_engine PRIVATE
  assistant.cpp assistant_file.cpp lookup.cpp small_model.cpp speculation.cpp)
