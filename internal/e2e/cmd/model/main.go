// Model stands in for a model server. It answers with its revision's name, after the time in the query's "work".
package main

import (
	"io"
	"log"
	"net/http"
	"os"
	"time"
)

func main() {
	server := http.Server{Addr: ":8080", ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		work, _ := time.ParseDuration(r.URL.Query().Get("work")) // None is no time.
		time.Sleep(work)
		_, _ = io.WriteString(w, os.Getenv("K_REVISION"))
	})}
	log.Fatal(server.ListenAndServe())
}
