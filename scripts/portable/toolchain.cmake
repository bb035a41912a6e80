# For the portable packages: conda-forge's compiler with glibc 2.28, and static libraries from one
# prefix. scripts/lib/portable.sh sets the variables of the environment.
set(arch $ENV{CKPT_PORTABLE_ARCH})
set(tools $ENV{CKPT_PORTABLE_TOOLS})
set(prefix $ENV{CKPT_PORTABLE_PREFIX})
set(triple ${arch}-conda-linux-gnu)

set(CMAKE_C_COMPILER ${tools}/bin/${triple}-gcc)
set(CMAKE_CXX_COMPILER ${tools}/bin/${triple}-g++)
if(NOT arch STREQUAL CMAKE_HOST_SYSTEM_PROCESSOR)
  set(CMAKE_SYSTEM_NAME Linux)
  set(CMAKE_SYSTEM_PROCESSOR ${arch})
  set(CMAKE_CROSSCOMPILING_EMULATOR qemu-${arch}-static -L ${tools}/${triple}/sysroot)
endif()

# Nothing may come from the machine that builds, whose libraries need its own glibc.
set(CMAKE_FIND_ROOT_PATH ${prefix} ${tools}/${triple}/sysroot)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(ENV{PKG_CONFIG_LIBDIR} ${prefix}/lib/pkgconfig)
set(ENV{PKG_CONFIG_PATH} "")
set(CMAKE_SKIP_RPATH ON)

set(CMAKE_CXX_FLAGS_INIT "-ffunction-sections -fdata-sections")
set(link "-pthread -static-libstdc++ -Wl,--gc-sections,--as-needed,--exclude-libs,ALL")
set(CMAKE_EXE_LINKER_FLAGS_INIT "${link} -static-libgcc")
# A module shares libgcc_s: glibc ends a thread by unwinding it with that, through our frames too.
set(CMAKE_MODULE_LINKER_FLAGS_INIT "${link}")
