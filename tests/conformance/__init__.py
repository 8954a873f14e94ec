"""What a kernel means, checked through the public interface on every target."""
