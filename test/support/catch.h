// Catch2, whichever major version the distribution ships.
#pragma once

#if __has_include(<catch2/catch_all.hpp>)
#include <catch2/catch_all.hpp>
#define SDP_CATCH_MAJOR 3
#else
#include <catch2/catch.hpp>
#define SDP_CATCH_MAJOR 2
#endif
