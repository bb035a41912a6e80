# Another project that uses ckpt. scripts/package builds it outside the checkout, both ways.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

if(CKPT_REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(ckpt GIT_REPOSITORY ${CKPT_REPOSITORY} GIT_TAG ${CKPT_COMMIT})
  FetchContent_MakeAvailable(ckpt)
else()
  find_package(ckpt 0.1 REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE ckpt::ckpt)
