_subdirectory: service
name:
  type: str
  default: shop
port:
  type: str
  default: "8000"
health_check:
  type: bool
  default: true
