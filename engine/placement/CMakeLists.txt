target_sources(carat_engine PRIVATE candidate.cpp companions.cpp fit.cpp machine.cpp)
