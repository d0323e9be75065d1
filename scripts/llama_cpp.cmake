# What Rockling changes in a build of llama.cpp for this machine (CMAKE_PROJECT_INCLUDE).

# GCC 12 takes `ldtilecfg` to read only 8 of its 64 bytes, and drops the stores to the rest. The
# first quantised batch on a processor with AMX then dies of an illegal instruction.
include(CheckCCompilerFlag)
check_c_compiler_flag(-mno-amx-tile COMPILER_KNOWS_AMX)
if(COMPILER_KNOWS_AMX)
    add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-mno-amx-tile;-mno-amx-int8>")
endif()

# llama-cpp-python forces this library on, but only llama.cpp's own programs use it.
if(SKBUILD)
    set(LLAMA_BUILD_COMMON OFF)
endif()
