# A project outside the tree. It fetches Trunkline if it is given a URL, and else finds an installed one.
cmake_minimum_required(VERSION 3.20)
project(Consumer C CXX)

if(TRUNKLINE_URL)
    include(FetchContent)
    FetchContent_Declare(Trunkline GIT_REPOSITORY ${TRUNKLINE_URL} GIT_TAG ${TRUNKLINE_TAG})
    FetchContent_MakeAvailable(Trunkline)
else()
    find_package(Trunkline 0.1 REQUIRED)
endif()

add_executable(ring_c ring.c)
target_link_libraries(ring_c PRIVATE Trunkline::trunkline)

add_executable(ring_cpp ring.cpp)
target_compile_features(ring_cpp PRIVATE cxx_std_20)
target_link_libraries(ring_cpp PRIVATE Trunkline::trunkline)
