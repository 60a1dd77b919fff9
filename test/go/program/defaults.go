//go:build go1.24

// The old release in go.mod would otherwise keep its defaults, such as listeners without MPTCP.
//
//go:debug default=go1.24
package main
