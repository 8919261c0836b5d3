# Each is built and tested if its language is installed, and nngrad was built without a sanitizer,
# whose run-time library would have to be loaded first.
if(CMAKE_C_FLAGS MATCHES "-fsanitize|--coverage")
  return()
endif()

include(CheckLanguage)
if(NOT CMAKE_CXX_COMPILER) # look again, since it may have been installed by now
  unset(CMAKE_CXX_COMPILER CACHE)
endif()
check_language(CXX)
nn_optional_part(c++-example CMAKE_CXX_COMPILER g++)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
  add_executable(background background.cpp)
  target_compile_features(background PRIVATE cxx_std_17)
  target_link_libraries(background PRIVATE nngrad Threads::Threads)
  nn_test(example_cpp cpu background)
endif()

if(TARGET nngrad-fortran)
  add_executable(conduction conduction.f90)
  target_link_libraries(conduction PRIVATE nngrad-fortran)
  # As in a debug build. The library must not set these traps off.
  target_compile_options(conduction PRIVATE
    $<$<Fortran_COMPILER_ID:GNU>:-std=f2018 -Wno-unused-dummy-argument
                                 -ffpe-trap=invalid,zero,overflow>)
  nn_test(example_fortran cpu conduction)
endif()

find_program(PYTHON python3)
if(PYTHON)
  nn_test(example_python cpu ${PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/xor.py $<TARGET_FILE:nngrad>)
endif()
