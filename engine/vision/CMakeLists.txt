target_sources(carat_engine PRIVATE encoder.cpp graph.cpp shape.cpp source.cpp)
