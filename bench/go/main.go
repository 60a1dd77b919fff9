// For bench/go_programs.py: "LOAD PORT serve", or "LOAD PORT SECONDS", which prints its rate.
package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sort"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const messageSize, pageSize = 64, 1024

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func echo(connection net.Conn) {
	defer connection.Close()
	for message := make([]byte, messageSize); ; {
		count, err := connection.Read(message)
		if err != nil {
			return
		}
		must(connection.Write(message[:count]))
	}
}

func serve(load, address string) {
	listener := must(net.Listen("tcp", address))
	if load == "http" || load == "http_16" {
		page := make([]byte, pageSize)
		panic(http.Serve(listener, http.HandlerFunc(func(reply http.ResponseWriter, _ *http.Request) {
			reply.Write(page)
		})))
	}
	for {
		go echo(must(listener.Accept()))
	}
}

func roundTrip(connection net.Conn, message []byte) {
	must(connection.Write(message))
	must(io.ReadFull(connection, message))
}

// Gives one turn of a client's work.
func client(load, address string) func() {
	message := make([]byte, messageSize)
	switch load {
	case "round_trips":
		connection := must(net.Dial("tcp", address))
		return func() { roundTrip(connection, message) }
	case "http", "http_16":
		web := http.Client{Transport: &http.Transport{}}
		return func() {
			reply := must(web.Get("http://" + address))
			if must(io.Copy(io.Discard, reply.Body)) != pageSize {
				panic("a page of the wrong size")
			}
			reply.Body.Close()
		}
	case "short_connections":
		return func() {
			connection := must(net.Dial("tcp", address))
			roundTrip(connection, message)
			// A reset leaves no port waiting, which would slow the next run.
			connection.(*net.TCPConn).SetLinger(0)
			connection.Close()
		}
	case "files":
		return func() { must(os.ReadFile("/etc/passwd")) }
	case "garbage":
		return func() {
			var words []string
			for number := 0; number < 1000; number++ {
				words = append(words, strconv.Itoa(number*7919%1000))
			}
			sort.Strings(words)
		}
	}
	panic("no such load")
}

func main() {
	load, address := os.Args[1], "127.0.0.1:"+os.Args[2]
	if os.Args[3] == "serve" {
		serve(load, address)
	}
	clients := 1
	if load == "http_16" {
		clients = 16
	}
	var turns atomic.Int64
	var all sync.WaitGroup
	length := time.Duration(must(strconv.ParseFloat(os.Args[3], 64)) * float64(time.Second))
	start := time.Now()
	for all.Add(clients); clients > 0; clients-- {
		go func() {
			for turn := client(load, address); time.Since(start) < length; turns.Add(1) {
				turn()
			}
			all.Done()
		}()
	}
	all.Wait()
	fmt.Println(float64(turns.Load()) / time.Since(start).Seconds())
}
