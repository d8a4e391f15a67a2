services:
  default:
    image: registry.example/small:1
    command: sleep 3600
  web:
    image: registry.example/small:1
    command: sh -c 'mkdir /site; echo from-web >/site/index.html; exec httpd -f -h /site'
