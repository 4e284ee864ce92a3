# Written by prepfold: 32-bit ARM, with Debian's cross compiler unless you give -DCMAKE_C_COMPILER.
# A board with uClibc, such as RV1103 and RV1106, needs the compiler of its own SDK.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR arm)
if(NOT CMAKE_C_COMPILER)
  set(CMAKE_C_COMPILER arm-linux-gnueabihf-gcc)
endif()
set(CMAKE_C_FLAGS_INIT "-mfpu=neon")
