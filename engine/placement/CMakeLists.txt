target_sources(carat_engine PRIVATE candidate.cpp fit.cpp machine.cpp)
