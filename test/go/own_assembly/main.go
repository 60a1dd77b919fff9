// A program that writes by a system call of its own.
package main

func write(fd uintptr, text string)

func main() { write(1, "written\n") }
